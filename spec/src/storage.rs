//! The URL of a place for files: a bucket, a container or a folder.

use std::collections::BTreeMap;

use percent_encoding::percent_decode_str;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum StorageKind {
    S3,
    Google,
    Azure,
    Folder,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Credentials {
    /// They are among the options.
    Given,
    /// Those of the process: its environment, or its cloud role.
    Ambient,
    Anonymous,
}

/// It has no `Debug`, since it holds secrets.
pub struct StorageUrl {
    pub kind: StorageKind,
    /// Empty for a folder.
    pub bucket: String,
    /// A folder's absolute path; else a prefix with no `/` at either end.
    pub root: String,
    pub credentials: Credentials,
    /// All but `credentials`.
    pub options: BTreeMap<&'static str, String>,
}

const COMMON_OPTIONS: &[&str] = &["credentials", "endpoint", "allow_http", "conditional_writes"];

impl StorageKind {
    pub fn of_url(url: &str) -> Option<Self> {
        match url.trim().split_once(':')?.0.to_ascii_lowercase().as_str() {
            "s3" => Some(Self::S3),
            "gs" => Some(Self::Google),
            "az" => Some(Self::Azure),
            "file" => Some(Self::Folder),
            _ => None,
        }
    }

    /// No option names a file, which would be a worker's.
    fn options(self) -> Vec<&'static str> {
        let own: &[&str] = match self {
            Self::S3 => &["region", "virtual_hosted_style"],
            Self::Google => &[],
            Self::Azure => &["account"],
            Self::Folder => return Vec::new(),
        };
        let mut all = self.keys().concat();
        all.sort_unstable();
        all.dedup();
        [&all, own, COMMON_OPTIONS].concat()
    }

    /// Each set of options that makes whole credentials.
    fn keys(self) -> &'static [&'static [&'static str]] {
        match self {
            Self::S3 => {
                &[&["access_key_id", "secret_access_key"], &["access_key_id", "secret_access_key", "session_token"]]
            }
            Self::Google => &[&["service_account_key"]],
            Self::Azure => &[&["access_key"], &["sas_token"], &["tenant_id", "client_id", "client_secret"]],
            Self::Folder => &[],
        }
    }
}

impl StorageUrl {
    /// The error repeats nothing of the URL that may be a secret.
    pub fn parse(url: &str) -> Result<Self, String> {
        let kind = StorageKind::of_url(url).ok_or("a URL for files starts with s3://, gs://, az:// or file:///")?;
        let (address, query) = url.trim().split_once('?').unwrap_or((url.trim(), ""));
        let (scheme, rest) = address.split_once(':').unwrap_or_default();
        let mut options = options(kind, query)?;
        if kind == StorageKind::Folder {
            let root = decoded(rest.strip_prefix("//").unwrap_or(rest))?;
            if !root.starts_with('/') {
                return Err("a folder's URL is file:///absolute/path, with three slashes".into());
            }
            return Ok(Self { kind, bucket: String::new(), root, credentials: Credentials::Anonymous, options });
        }
        let shape = || format!("write the URL as {scheme}://BUCKET/PREFIX?OPTIONS");
        let mut rest = rest.strip_prefix("//").ok_or_else(shape)?;
        let login = rest.split_once('@').and_then(|(login, after)| Some((login.split_once(':')?, after)));
        if let Some(((id, secret), after)) = login.filter(|((id, _), _)| kind == StorageKind::S3 && !id.contains('/')) {
            add(&mut options, "access_key_id", id)?;
            add(&mut options, "secret_access_key", secret)?;
            rest = after;
        }
        let (bucket, root) = rest.split_once('/').unwrap_or((rest, ""));
        if bucket.is_empty() || !bucket.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.$".contains(&byte)) {
            return Err(format!("{}; a server of your own goes into `endpoint`", shape()));
        }
        let root = within_root(decoded(root)?.trim_start_matches('/')).ok_or("the URL's path leaves its bucket")?;
        let credentials = credentials(kind, &mut options)?;
        check_address(kind, &options)?;
        Ok(Self { kind, bucket: bucket.into(), root, credentials, options })
    }
}

/// `path` without its `.`, `..` and empty parts, or `None` if it is absolute or leads out of where it starts.
pub fn within_root(path: &str) -> Option<String> {
    let mut parts = Vec::new();
    for part in path.split('/') {
        match part {
            "" | "." => {}
            ".." => drop(parts.pop()?),
            _ => parts.push(part),
        }
    }
    (!path.starts_with('/')).then(|| parts.join("/"))
}

/// A `+` stays, since keys are full of them.
fn decoded(text: &str) -> Result<String, String> {
    let text = percent_decode_str(text).decode_utf8();
    text.map(Into::into).map_err(|_| "the URL holds a % code that is not UTF-8".into())
}

fn options(kind: StorageKind, query: &str) -> Result<BTreeMap<&'static str, String>, String> {
    let (known, mut options) = (kind.options(), BTreeMap::new());
    for pair in query.split('&').filter(|pair| !pair.is_empty()) {
        let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
        let Some(key) = known.iter().find(|known| **known == key) else {
            // What follows a stray `&` may be part of a secret, so only a near miss is named.
            let near = known.iter().find(|known| key.ends_with(**known) || strsim::osa_distance(known, key) <= 2);
            return Err(match near {
                _ if known.is_empty() => "a folder's URL takes no parameters".into(),
                Some(near) => format!("the URL has an unknown parameter; did you mean `{near}`?"),
                None => format!(
                    "the URL has an unknown parameter; it takes {}; inside a value, write & as %26",
                    known.join(", ")
                ),
            });
        };
        add(&mut options, key, value)?;
    }
    Ok(options)
}

fn add(options: &mut BTreeMap<&'static str, String>, key: &'static str, value: &str) -> Result<(), String> {
    let value = decoded(value)?.trim().to_owned();
    if value.is_empty() {
        return Err(format!("the URL's `{key}` is empty"));
    }
    // The others go into the headers and addresses of requests.
    if key != "service_account_key" && !value.bytes().all(|byte| byte.is_ascii_graphic()) {
        return Err(format!("the URL's `{key}` holds a space or a character that is not ASCII"));
    }
    options.insert(key, value).map_or(Ok(()), |_| Err(format!("the URL gives `{key}` twice")))
}

fn credentials(kind: StorageKind, options: &mut BTreeMap<&'static str, String>) -> Result<Credentials, String> {
    let given = options.keys().filter(|key| kind.keys().iter().any(|set| set.contains(key))).count();
    let is_whole = kind.keys().iter().any(|set| set.len() == given && set.iter().all(|key| options.contains_key(key)));
    match options.remove("credentials").as_deref() {
        None if is_whole => Ok(Credentials::Given),
        Some("ambient") if given == 0 => Ok(Credentials::Ambient),
        Some("anonymous") if given == 0 => Ok(Credentials::Anonymous),
        _ => {
            let sets: Vec<_> = kind.keys().iter().map(|set| set.join(" + ")).collect();
            Err(format!(
                "the URL needs exactly one kind of credentials: {}; credentials=ambient for the worker's own \
                 environment or cloud role; or credentials=anonymous",
                sets.join("; ")
            ))
        }
    }
}

fn check_address(kind: StorageKind, options: &BTreeMap<&'static str, String>) -> Result<(), String> {
    let option = |key| options.get(key).map(String::as_str);
    for flag in ["allow_http", "virtual_hosted_style", "conditional_writes"] {
        if !matches!(option(flag), None | Some("true" | "false")) {
            return Err(format!("the URL's `{flag}` is true or false"));
        }
    }
    for name in ["region", "account"] {
        if option(name).is_some_and(|it| !it.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte)))
        {
            return Err(format!("the URL's `{name}` is made of letters, digits and -"));
        }
    }
    if kind == StorageKind::Azure && option("account").is_none() {
        return Err("the URL needs the storage account, as in az://CONTAINER?account=NAME".into());
    }
    match option("endpoint").map(|endpoint| endpoint.split_once("://").filter(|_| !endpoint.contains(['@', '?']))) {
        None | Some(Some(("https", _))) => Ok(()),
        Some(Some(("http", _))) if option("allow_http") == Some("true") => Ok(()),
        Some(Some(("http", _))) => {
            Err("the URL's `endpoint` is not encrypted; use https, or add allow_http=true".into())
        }
        Some(_) => Err("the URL's `endpoint` is an address such as https://storage.example.com:9000".into()),
    }
}
