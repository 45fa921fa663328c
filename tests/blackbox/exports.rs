//! A flow's way from `dev`, whose state is in SQLite, to a cluster.

use phaseline_proto::v1::{Flow, ImportFlowRequest};
use tonic::{Code, Status};

use super::flows::{Team, pairs, refused};
use crate::harness::{Folder, Process, free_port, until_listening};

const JOB: &str = "name: load # from shop
params: {region: EU}
connections: {shop: 'postgres://etl:hunter2@db/shop'}
ingest: [{file: in.csv}]
publish:
  - {connection:   shop, table: log, mode: append}
post: [{connection: shop, sql_file: log.sql}]
";

fn exported() -> String {
    let logs = |line| format!("-- é\r\nINSERT INTO log (line) VALUES ({line});\r\n");
    let folder = Folder::with(&[("job.yaml", JOB), ("log.sql", &logs("${region}")), ("script.sql", &logs("'script'"))]);
    folder.write("in.csv", "\u{feff}line\nrow\n".encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>());
    let port = free_port();
    let serve = folder.dev(port);
    let mut dev = Process::start(serve);
    until_listening(&mut dev, port);
    let client = |line: &str| {
        let url = format!("--url=http://127.0.0.1:{port}");
        folder.phaseline(&line.split(' ').chain([url.as_str()]).collect::<Vec<_>>()).exits(0)
    };
    for name in ["shop", "audit", "stats"] {
        client(&format!("connection add {name} sqlite:{name}.db"));
    }
    client("flow apply job.yaml -p region=US");
    let ids = ["shop", "audit", "stats"]
        .map(|name| client(&format!("script add load script.sql --type post --connection {name}")).stdout);
    client(&format!("script remove {}", ids[0].trim()));
    client(&format!("script change {} --runs-on manual", ids[1].trim()));
    client("schedule set load @daily");
    client("schedule backfill load --from 2024-01-01 --to 2024-01-01");
    client("schedule backfill load --from 2024-01-01 --to 2024-01-01").says("had one");
    client("schedule show load").says("latest tick");
    client("flow share load *");
    client("script list").says("audit");
    client("flow list").says("load");
    let text = client("flow export load").stdout;

    folder.write("load.json", &text);
    client("flow import load.json --name copy");
    client("flow delete load");
    assert_eq!(client("flow export copy").stdout, text.replace("\"name\": \"load\"", "\"name\": \"copy\""));
    text
}

#[test]
fn a_flow_moves_whole_or_not_at_all() {
    let (text, team) = (exported(), Team::start());
    assert!(["hunter2", "owner", "sqlite:", "\"id\""].iter().all(|private| !text.contains(private)), "{text}");
    let import = |token: &str, request: &ImportFlowRequest| -> Result<Flow, Status> {
        team.cluster.call(token, async |peer| peer.flows().import_flow(request.clone()).await)
    };
    let good = ImportFlowRequest {
        text: format!("\u{feff}{}", text.replace('\n', "\r\n")),
        map_connections: pairs(&[("shop", "dw"), ("audit", "dw")]),
        drop_scripts_of: vec!["stats".into()],
        ..Default::default()
    };
    let with = |text: &str| ImportFlowRequest { text: text.into(), ..good.clone() };
    let mapped = |map| ImportFlowRequest { map_connections: pairs(map), ..good.clone() };
    let cases = [
        (
            ImportFlowRequest { text: text.clone(), ..Default::default() },
            Code::FailedPrecondition,
            "`audit`, `shop`, `stats`",
        ),
        (mapped(&[("shop", "dw"), ("audit", "nope")]), Code::FailedPrecondition, "`nope`"),
        (mapped(&[("shop", "dw"), ("audit", "side")]), Code::PermissionDenied, "ann may not use the connection `side`"),
        (mapped(&[("shpo", "dw")]), Code::InvalidArgument, "`shpo`"),
        (
            with(&text.replace("\"phaseline_flow\": 1", "\"phaseline_flow\": 2, \"x\": 1")),
            Code::InvalidArgument,
            "newer",
        ),
        (with(&text.lines().take(9).collect::<String>()), Code::InvalidArgument, "not a whole flow export"),
        (with(JOB), Code::InvalidArgument, "flow apply"),
        (with(&text.replace("'script'", "'script")), Code::InvalidArgument, "script 1 of the export:2:"),
        (with(&text.replace("@daily", "never")), Code::InvalidArgument, "cron"),
        (
            with(&text.replace(r#""params": {}"#, r#""params": {"area": "x"}"#)),
            Code::InvalidArgument,
            "schedule could not run",
        ),
        (
            ImportFlowRequest { drop_scripts_of: vec!["stats".into(), "shop".into()], ..mapped(&[("audit", "dw")]) },
            Code::FailedPrecondition,
            "the job file itself uses `shop`",
        ),
    ];
    for (request, code, part) in cases {
        refused(import(&team.ann, &request), code, part);
    }
    refused(team.get(&team.admin, "load", 0), Code::NotFound, "no such flow");

    let flow = import(&team.ann, &good).unwrap();
    assert!(
        flow.document.starts_with("name: load # from shop\n") && flow.document.contains("{connection:   dw, table")
    );
    assert!(flow.schedule.as_ref().unwrap().paused);
    assert_eq!(flow.scripts.iter().map(|it| &it.creator.as_ref().unwrap().name).collect::<Vec<_>>(), ["ann"]);
    assert_eq!(team.logged(team.run(&team.ann, "load", &[], "")), "row US script");

    assert_eq!(Flow { latest_job: None, ..import(&team.ann, &good).unwrap() }, flow);
    refused(import(&team.ann, &with(&text)), Code::AlreadyExists, "--replace");

    // A deploy that imports each time changes only what differs.
    team.cluster.phaseline(&["schedule", "resume", "load"]).exits(0);
    let replace = |token, text: &str| import(token, &ImportFlowRequest { replace: true, ..with(text) }).unwrap();
    let cases = [
        (text.clone(), 1, "ann"),
        (text.replace("US", "JP"), 2, "ann"),
        (text.replace("@daily", "@yearly"), 3, "owner"),
    ];
    for (text, version, set_by) in cases.iter().flat_map(|case| [case, case]) {
        let next = replace(&team.admin, text);
        assert_eq!((next.id, next.version, &next.scripts), (flow.id, *version, &flow.scripts));
        let schedule = next.schedule.unwrap();
        assert_eq!((schedule.paused, &*schedule.updater.unwrap().name), (false, *set_by));
    }
    let next = replace(&team.ann, &text.replace("@daily", "@monthly"));
    assert_eq!((next.version, &*next.schedule.unwrap().cron), (3, "@monthly"));
    assert_ne!(replace(&team.ann, &text.replace("'script'", "'other'")).scripts[0].id, flow.scripts[0].id);
}
