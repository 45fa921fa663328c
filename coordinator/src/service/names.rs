//! How names, keys and ids must be spelt. A bad name is not repeated: with two arguments swapped, it is a secret.

use tonic::Status;

const LONGEST_NAME: usize = 100;
const LONGEST_PROJECT: usize = 40;
const LONGEST_KEY: usize = 256;

fn is_name(name: &str, is_letter: impl Fn(char) -> bool, marks: &str) -> bool {
    (1..=LONGEST_NAME).contains(&name.len()) && name.chars().all(|c| is_letter(c) || marks.contains(c))
}

fn require(holds: bool, of: &str, longest: usize, rule: &str) -> Result<(), Status> {
    if holds { Ok(()) } else { Err(Status::invalid_argument(format!("{of}'s name must be 1 to {longest} {rule}"))) }
}

/// Of a flow or a webhook.
pub fn check_name(of: &str, name: &str) -> Result<(), Status> {
    let rule = "letters, digits, spaces, `_`, `-`, `.` or `@`";
    require(is_name(name, char::is_alphanumeric, "_-.@ "), &format!("a {of}"), LONGEST_NAME, rule)
}

/// Of a token or a person.
pub fn check_spelling(of: &str, name: &str) -> Result<(), Status> {
    let is_letter = |c: char| c.is_ascii_alphanumeric();
    let rule = "ASCII letters, digits, `_`, `-`, `.` or `@`, starting with a letter or digit";
    require(is_name(name, is_letter, "_-.@") && name.starts_with(is_letter), &format!("a {of}"), LONGEST_NAME, rule)
}

/// The names that a job file can use.
pub fn check_connection_name(name: &str) -> Result<(), Status> {
    let rule = "letters, digits, `_`, `-` or `.`";
    require(is_name(name, char::is_alphanumeric, "_-."), "a connection", LONGEST_NAME, rule)
}

pub fn check_env_name(name: &str) -> Result<(), Status> {
    let holds = is_name(name, |c| c.is_ascii_alphanumeric(), "_");
    require(holds, "an environment parameter", LONGEST_NAME, "ASCII letters, digits or `_`")
}

/// It names a folder, also on file systems that ignore case.
pub fn check_project_name(name: &str) -> Result<(), Status> {
    let is_letter = |c: char| c.is_ascii_lowercase();
    let holds =
        is_name(name, is_letter, "0123456789-_") && name.len() <= LONGEST_PROJECT && name.starts_with(is_letter);
    require(holds, "a project", LONGEST_PROJECT, "of a-z, 0-9, `-` and `_`, starting with a letter")
}

/// Keys that the coordinator makes for itself start with a control character, so no client's can meet them.
pub fn check_key(key: &str) -> Result<(), Status> {
    if key.len() > LONGEST_KEY || key.contains(char::is_control) {
        return Err(Status::invalid_argument(format!("an idempotency key is up to {LONGEST_KEY} bytes of plain text")));
    }
    Ok(())
}

/// Ids are compared as text, so they are put in one form first.
pub fn job_id(text: &str) -> Result<String, Status> {
    let id = uuid::Uuid::try_parse(text.trim()).map_err(|_| {
        let shown: String = text.chars().take(60).collect();
        Status::invalid_argument(format!("`{}` is not a job's id; `phaseline list` shows them", shown.escape_debug()))
    })?;
    Ok(id.to_string())
}
