//! Gives a job file's connections other names, and keeps the rest of its text as it is.

use std::collections::{BTreeMap, BTreeSet};

use crate::Diagnostic;
use crate::diagnostic::{Fault, Faults, shown};
use crate::plan::Phase;
use crate::yaml::{self, Node, Value};

/// A job file and saved parameters, with their connections renamed.
#[derive(Debug)]
pub struct Renamed {
    pub text: String,
    /// The parameters that are a step's whole `connection`. Their defaults are renamed; their other values are not.
    pub parameters: BTreeSet<String>,
}

fn child<'n>(node: &'n Node, key: &str) -> Option<&'n Node> {
    let Value::Map(entries) = &node.value else { return None };
    entries.iter().find(|entry| entry.name() == key).map(|entry| &*entry.value)
}

/// `names` goes from old to new, and holds only connections that the file uses.
pub fn rename_connections(
    file_name: &str,
    text: &str,
    names: &BTreeMap<String, String>,
) -> Result<Renamed, Diagnostic> {
    let in_file = |fault: Fault| fault.in_file(file_name);
    let text = yaml::prepare(text).map_err(in_file)?;
    let root = yaml::parse(&text, &mut Faults::new(file_name)).map_err(in_file)?.root;
    // By their start, since an alias leads to one value twice.
    let (mut places, mut parameters) = (BTreeMap::new(), BTreeSet::new());
    for step in Phase::ALL.iter().filter_map(|phase| child(&root, phase.name())).flat_map(Node::items) {
        for mut node in ["connection", "scripts_in"].into_iter().filter_map(|key| child(step, key)) {
            if let Some(name) = node.text().and_then(|text| text.strip_prefix("${")?.strip_suffix('}')) {
                parameters.insert(name.trim().to_owned());
                let Some(declared) = child(&root, "params").and_then(|all| child(all, name.trim())) else { continue };
                node = child(declared, "default").unwrap_or(declared);
            }
            let old = node.text().and_then(|text| text.split('/').next()).unwrap_or_default();
            places.extend(names.get(old).map(|new| (node.bytes.start, (node, old, new))));
        }
    }
    let (mut renamed, mut copied) = (String::with_capacity(text.len()), 0);
    for (node, old, new) in places.into_values() {
        let written = &text[node.bytes.clone()];
        let Some(offset) = written.find(old) else {
            let fault = Fault::new(node.at, format!("the connection {} cannot be renamed here", shown(old)));
            return Err(in_file(fault.hint("write its name without escapes")));
        };
        renamed += &text[copied..node.bytes.start + offset];
        renamed += new;
        copied = node.bytes.start + offset + old.len();
    }
    Ok(Renamed { text: renamed + &text[copied..], parameters })
}
