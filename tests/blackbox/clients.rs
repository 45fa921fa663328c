//! The example client in Python, generated from the protocol's files.

use std::path::Path;
use std::process::Command;

use super::certificates::Certificates;
use crate::harness::{Cluster, Database, Folder, Output, Process, server_url};

fn python(cluster: &Cluster, folder: &Folder, args: &[&str]) -> Output {
    let mut command = Command::new(server_url("PHASELINE_TEST_PYTHON"));
    command.args(args).current_dir(folder.path("")).env_clear().envs(&cluster.settings).env("PYTHONPATH", ".");
    Process::start(command).wait()
}

#[test]
fn the_python_client_submits_and_watches_with_and_without_tls() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let [protocol, client, job] = ["proto", "examples/clients/python/submit.py", "examples/clients/job.yaml"]
        .map(|path| root.join(path).to_str().unwrap().to_owned());
    let folder = Folder::with(&[
        ("fails.yaml", "pre: [{name: broken, connection: warehouse, sql: DELETE FROM absent}]"),
        ("refused.yaml", "pre:\n  - conection: warehouse\n    sql: SELECT 1\n"),
    ]);
    let (files, mut secure) = (Certificates::new(), Cluster::empty());
    files.start(&mut secure);
    let generate = "-m grpc_tools.protoc --python_out=. --pyi_out=. --grpc_python_out=. \
                    phaseline/v1/job.proto phaseline/v1/job_service.proto -I";
    python(&secure, &folder, &generate.split(' ').chain([protocol.as_str()]).collect::<Vec<_>>()).exits(0);

    for mut cluster in [secure, Cluster::start(1, 1)] {
        let warehouse = Database::sqlite("");
        cluster.connect("warehouse", &warehouse.url);
        let [first, second] = [(); 2].map(|()| {
            let output = python(&cluster, &folder, &[&client, &job, "monday"]).exits(0).says("STATE_SUCCEEDED");
            output.stdout.split(' ').next().unwrap().to_owned()
        });
        assert_eq!(first, second);
        assert_eq!(cluster.wait(&first).state(), "succeeded");
        assert_eq!(warehouse.sql("SELECT count(*) FROM greetings"), "0");
        python(&cluster, &folder, &[&client, "fails.yaml"]).exits(1).says("broken: ").says("no such table");
        let refused = python(&cluster, &folder, &[&client, "refused.yaml"]).exits(2).says("refused.yaml:2:5: ");
        assert!(!refused.stderr.contains("INVALID_ARGUMENT"), "{}", refused.stderr);
        cluster.set("PROJECT", "absent");
        python(&cluster, &folder, &[&client, &job]).exits(2).says("no such project");
        cluster.set("TOKEN", "wrong");
        python(&cluster, &folder, &[&client, &job]).exits(2).says("UNAUTHENTICATED");
    }
}
