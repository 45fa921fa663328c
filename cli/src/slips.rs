//! Keeps a secret that was typed in the wrong place out of the error about it.

use clap::error::{ContextKind, ContextValue, ErrorKind};

const MASK: &str = "***";
/// So much of a token is recognised where a message cuts it short. Less could be any word.
const TOKEN_START: usize = 16;

/// clap quotes what it cannot place, which may be anything. Only a flag's name or a short plain value stays.
pub fn unquoted(mut error: clap::Error) -> clap::Error {
    let is_env = std::env::args_os().nth(1).is_some_and(|command| command == "env");
    let is_word = |text: &str| text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
    let place = match error.kind() {
        ErrorKind::UnknownArgument => ContextKind::InvalidArg,
        ErrorKind::InvalidSubcommand => ContextKind::InvalidSubcommand,
        _ => ContextKind::InvalidValue,
    };
    let Some(ContextValue::String(typed)) = error.get(place) else { return error };
    let is_harmless = match place {
        ContextKind::InvalidArg => typed.starts_with('-'),
        _ => typed.len() < TOKEN_START,
    };
    if !typed.is_empty() && (is_env || !is_harmless || !is_word(typed)) {
        error.insert(place, ContextValue::String(MASK.into()));
        error.remove(ContextKind::Suggested);
    }
    error
}

/// Without the passwords and tokens that this process was given, whichever argument or variable held them.
pub fn masked(text: &str) -> String {
    let lossy = |text: std::ffi::OsString| text.to_string_lossy().into_owned();
    let variables = std::env::vars_os().map(|(name, value)| (lossy(name), lossy(value)));
    let variables = variables.filter(|(name, _)| name.starts_with("PHASELINE_"));
    let arguments: Vec<_> = std::env::args_os().map(lossy).collect();
    let arguments = arguments.windows(2).map(|pair| match pair[1].split_once('=') {
        Some((flag, value)) if flag.starts_with("--") => (flag.to_owned(), value.to_owned()),
        _ => (pair[0].clone(), pair[1].clone()),
    });
    variables.chain(arguments).fold(text.into(), |text, (setting, value)| without(&text, &setting, value.trim()))
}

/// `setting` is the variable, or the argument before `value`.
fn without(text: &str, setting: &str, value: &str) -> String {
    let is_token = ["-token", "_TOKEN", "secret-key", "SECRET_KEY"].iter().any(|end| setting.ends_with(end));
    let token = if is_token { Some(value) } else { value.find("phl_").map(|at| &value[at..]) };
    let (lead, secret, start) = match (token.filter(|token| token.len() >= TOKEN_START), url_secret(value)) {
        (Some(token), _) => ("", token, TOKEN_START),
        (None, Some((lead, secret))) => (lead, secret, 1),
        (None, None) => return text.into(),
    };
    let (mut rest, mut kept) = (text, String::new());
    let sign = [lead, &secret[..secret.ceil_char_boundary(start)]].concat();
    while let Some(at) = rest.find(&sign) {
        kept.extend([&rest[..at], lead, MASK]);
        let found = &rest[at + lead.len()..];
        // Where it was cut short or escaped, it ends with its word.
        let alike: usize =
            found.chars().zip(secret.chars()).take_while(|(a, b)| a == b).map(|(a, _)| a.len_utf8()).sum();
        let in_word = |c: char| alike < secret.len() && !c.is_whitespace() && c != '`';
        rest = found[alike..].trim_start_matches(in_word);
    }
    kept + rest
}

/// What leads up to a URL's password or options, and all that follows: a mistyped URL can have its password anywhere there.
fn url_secret(value: &str) -> Option<(&str, &str)> {
    let scheme_end = value.find("://");
    let (url, start) = scheme_end.map_or((value, 0), |at| (&value[at..], "://".len()));
    let password = url[start..].rsplit_once('@').and_then(|(login, _)| login.find(':'));
    let options = scheme_end.and(url[start..].find(['?', '&', ';']));
    let cut = start + password.into_iter().chain(options).min()? + 1;
    Some(url.split_at(cut)).filter(|(_, secret)| !secret.is_empty())
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_secret_is_masked_even_where_it_is_cut_or_escaped() {
        let token = "0123456789abcdef0123456789";
        for (setting, value, text, masked) in [
            ("x", "postgres://u:p w@h/d", "read postgres://u:p w@h/d: no", "read postgres://u:***: no"),
            ("x", "dw=mysql://u:é/'w@h/d", r"`mysql://u:é/\'w@` is no id", "`mysql://u:***` is no id"),
            ("x", "az://box?sas_token=abc", "`az://box?sas_token=abc`", "`az://box?***`"),
            ("--url", "u:pw@h", "at u:pw@h", "at u:***"),
            ("--url", "http://h:1", "at http://h:1", "at http://h:1"),
            ("x", "a?b.yaml", "read a?b.yaml", "read a?b.yaml"),
            ("status", "phl_0123456789abcdef", "`phl_0123456789abc` is no id", "`***` is no id"),
            ("PHASELINE_TOKEN", token, &format!("{token} and {token}"), "*** and ***"),
        ] {
            assert_eq!(super::without(text, setting, value), masked);
        }
    }
}
