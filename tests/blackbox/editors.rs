//! What the command gives to editors, shells and pipes.

use std::path::Path;
use std::process::Command;

use crate::harness::{Folder, Process, server_url};

/// Prints a verdict for each file.
const VALIDATE: &str = "
import json, sys, jsonschema_rs, yaml
schema = json.load(open('schema.json'))
jsonschema_rs.meta.validate(schema)
validator = jsonschema_rs.validator_for(schema)
for path in sys.argv[1:]:
    job = json.loads(json.dumps(yaml.safe_load(open(path)), default=str))
    print('valid' if validator.is_valid(job) else 'invalid')
";

#[test]
fn the_schema_passes_what_compiles_and_finds_slips() {
    let cases = [
        (
            "params: {n: 1, on_: no, m: {type: TEXT, default: discard}, l: [a, b]}\npriority: '${n}'\ningest:\n\
          - {name: 7, rows: [{a: 1}], idempotent: '${on_}', on_row_error: '${m}', retry_on: Any, timeout: 5,\n   \
             schema: {a: 'DECIMAL(10, 2)'}}",
            true,
        ),
        ("defaults:\npre:\nparallel: transform\ningest: [&a {rows: [{a: 1}]}, {<<: *a, retries: '2'}]", true),
        ("ingets: [{rows: [{a: 1}]}]", false),
        ("ingest: [{rows: [{a: 1}], retrys: 1}]", false),
        ("ingest: [{rows: [{a: 1}], retries: many}]", false),
        ("ingest: [{rows: [{a: 1}], when: always}]", false),
        ("ingest: [{rows: [{a: 1}], on_row_error: rout}]", false),
        ("ingest: [{rows: [{a: 1}], schema: {a: varchar}}]", false),
        ("ingest: [{rows: [{a: 1}], file: a.csv}]", false),
        ("ingest: [{name: idle}]", false),
        ("params: {a: {defualt: 1}}\ningest: [{rows: [{a: 1}]}]", false),
        ("defaults: {retry: 1}\ningest: [{rows: [{a: 1}]}]", false),
    ];
    let folder = Folder::with(&[]);
    folder.write("schema.json", folder.phaseline(&["schema"]).exits(0).stdout);
    let mut files = Vec::new();
    for (number, (job, is_valid)) in cases.into_iter().enumerate() {
        let name = format!("{number}.yaml");
        folder.write(&name, job);
        folder.phaseline(&["validate", &name]).exits(if is_valid { 0 } else { 2 });
        files.push((folder.path(&name), is_valid));
    }
    let examples = folder.files(Path::new(env!("CARGO_MANIFEST_DIR")).join("../examples"));
    files.extend(examples.into_iter().filter(|path| path.ends_with("job.yaml")).map(|path| (path, true)));
    assert!(files.len() > cases.len());

    let mut python = Command::new(server_url("PHASELINE_TEST_PYTHON"));
    python.args(["-c", VALIDATE]).args(files.iter().map(|(path, _)| path)).current_dir(folder.path(""));
    let verdicts = Process::start(python).wait().exits(0).stdout;
    assert_eq!(verdicts.lines().count(), files.len());
    for ((path, is_valid), verdict) in files.iter().zip(verdicts.lines()) {
        assert_eq!(verdict == "valid", *is_valid, "{}", path.display());
    }
}

#[test]
fn completions_know_commands_and_their_values() {
    let folder = Folder::with(&[]);
    for shell in ["bash", "zsh", "fish", "powershell", "elvish"] {
        folder.write(shell, folder.phaseline(&["completions", shell]).exits(0).says("workers").says("follow").stdout);
    }
    let mut bash = Command::new("bash");
    let complete = "source ./bash; COMP_WORDS=(phaseline list --state f); COMP_CWORD=3; \
                    _phaseline phaseline f --state; echo $COMPREPLY";
    bash.args(["-c", complete]).current_dir(folder.path(""));
    assert_eq!(Process::start(bash).wait().exits(0).stdout, "failed\n");
}

#[test]
fn piped_output_is_plain_and_whole() {
    let long = "a_long_name_".repeat(10);
    let job = format!("name: {long}\ningest: [{{name: {long}, rows: [{{a: \"\\e[31m\"}}]}}]");
    let failing = format!("{job}\ntransform: [{{sql: SELECT absent FROM {long}}}]");
    let folder = Folder::with(&[("job.yaml", &job), ("failing.yaml", &failing), ("refused.yaml", "ingets: []")]);
    let failed = folder.phaseline(&["run", "failing.yaml", "--json"]).report();
    let id = failed.id();
    let with_names = [
        &["run", "failing.yaml"][..],
        &["validate", "job.yaml"],
        &["preview", "job.yaml"],
        &["status", id],
        &["watch", id],
        &["logs", id, "--follow"],
        &["list"],
    ];
    let others = [&["run", "refused.yaml"][..], &["--help"], &["list", "--state", "odd"], &["init", "new"]];
    for args in with_names.iter().chain(&others) {
        let mut command = folder.command(args);
        command.envs([("TERM", "xterm-256color"), ("COLORTERM", "truecolor"), ("COLUMNS", "40")]);
        let text = Process::start(command).wait().text();
        assert!(!text.is_empty() && !text.contains(|c: char| c.is_control() && c != '\n'), "{args:?}: {text:?}");
        assert_eq!(text.contains(&long), with_names.contains(args), "{args:?}: {text}");
    }
}
