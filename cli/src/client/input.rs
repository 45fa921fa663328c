//! A text file that an argument names, or standard input for `-`.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::Context;
use phaseline_coordinator::diagnostic;
use phaseline_proto::MAX_REQUEST_BYTES;

use crate::display;
use crate::problem::{Problem, Result};

/// What a request can carry besides its names and framing.
pub const MOST_BYTES: u64 = MAX_REQUEST_BYTES as u64 - (64 << 10);

pub struct Input {
    /// For messages.
    pub name: String,
    pub text: String,
}

impl Input {
    pub fn read(path: &Path) -> Result<Self> {
        let (name, source): (String, std::io::Result<Box<dyn Read>>) = match path.to_str() {
            Some("-") => ("standard input".into(), Ok(Box::new(std::io::stdin()))),
            _ => (path.display().to_string(), File::open(path).map(|file| Box::new(file) as _)),
        };
        let mut bytes = Vec::new();
        let read = source.and_then(|source| source.take(MOST_BYTES + 1).read_to_end(&mut bytes));
        if read.with_context(|| format!("cannot read {name}"))? as u64 > MOST_BYTES {
            return Err(Problem::new(format!("{name} does not fit the {} MiB of a request", MAX_REQUEST_BYTES >> 20)));
        }
        let text = phaseline_spec::decode(&bytes, &name)
            .map_err(|found| Problem::rendered(display::diagnostic(&diagnostic(found), &name, None)))?;
        Ok(Self { text: text.into(), name })
    }
}

/// For `-`, standard input, less the last line end that an editor or `echo` adds.
pub fn given_or_piped(argument: String) -> Result<String> {
    if argument != "-" {
        return Ok(argument);
    }
    let text = &Input::read(argument.as_ref())?.text;
    Ok(text.strip_suffix("\r\n").or(text.strip_suffix('\n')).unwrap_or(text).into())
}
