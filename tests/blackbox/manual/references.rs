//! What the manual refers to exists: files, headings, commands and their options.

use std::collections::BTreeMap;
use std::path::Path;

use super::page::{Page, root};
use crate::harness::Folder;

#[test]
fn links_resolve() {
    let mut broken = Vec::new();
    for page in Page::all() {
        for link in page.links.iter().filter(|link| !link.contains("://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let own = Path::new(&page.path);
            let target = if file.is_empty() { own.into() } else { own.with_file_name(file) };
            let has_anchor = || Page::read(target.to_str().unwrap()).anchors.iter().any(|it| it == anchor);
            if !(root().join(&target).exists() && (anchor.is_empty() || has_anchor())) {
                broken.push(format!("{}: {link}", page.path));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}

#[test]
fn commands_and_their_options_exist() {
    let (mut help, mut faults) = (Help::default(), Vec::new());
    for page in Page::all() {
        let mut calls: Vec<_> = page.blocks.iter().chain(&page.spans).flat_map(|code| calls_in(code)).collect();
        // Tables and prose leave the program's name out, as in `cancel --force`.
        let has_command = |span: &&String| help.lists(&[], span.split(' ').next().unwrap());
        calls.extend(page.spans.iter().filter(|span| span.contains("--")).filter(has_command).cloned());
        for call in calls {
            faults.extend(help.unknown_in(&call).map(|word| format!("{}: `{word}` in `{call}`", page.path)));
        }
    }
    assert!(faults.is_empty(), "{faults:#?}");
}

/// The arguments of each `phaseline` that stands where a shell expects a command.
fn calls_in(code: &str) -> Vec<String> {
    let separators = ["&&", " | ", " -- ", "$(", "<(", ")", ";", " #"];
    let lines = separators.iter().fold(code.replace("\\\n", ""), |code, it| code.replace(it, "\n"));
    let is_setting = |word: &&str| word.contains('=');
    let call = |line: &str| {
        let mut words = line.split_whitespace().skip_while(is_setting);
        (words.next() == Some("phaseline")).then(|| words.collect::<Vec<_>>().join(" "))
    };
    lines.lines().filter_map(call).collect()
}

/// What `phaseline help` prints, by command.
#[derive(Default)]
struct Help(BTreeMap<String, String>);

impl Help {
    fn of(&mut self, command: &[&str]) -> &str {
        let ask = || Folder::with(&[]).phaseline(&[&["help"], command].concat()).exits(0).stdout;
        self.0.entry(command.join(" ")).or_insert_with(ask)
    }

    fn lists(&mut self, command: &[&str], word: &str) -> bool {
        self.of(command).contains(&format!("\n  {word} "))
    }

    /// The first command or option in `call` that the binary lacks.
    fn unknown_in<'a>(&mut self, call: &'a str) -> Option<&'a str> {
        let words: Vec<_> = call.split([' ', '[', ']', '=']).collect();
        let is_name = |word: &&&str| word.starts_with(char::is_lowercase) && word.chars().all(char::is_alphabetic);
        let mut command = Vec::new();
        for word in words.iter().take_while(is_name) {
            if !self.of(&command).contains("\nCommands:") {
                break;
            }
            if !self.lists(&command, word) {
                return Some(word);
            }
            command.push(word);
        }
        let known: Vec<_> = self.of(&command).split([' ', ',', '\n']).collect();
        words.into_iter().find(|word| word.starts_with('-') && word.len() > 1 && !known.contains(word))
    }
}
