//! A page of the manual, taken apart.

use std::fs;
use std::path::{Path, PathBuf};

use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};

use super::NOT_RUN;
use crate::harness::Folder;

pub fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap().into()
}

/// Paths from the top of the repository.
pub fn files_under(folder: &str) -> Vec<String> {
    let files = Folder::with(&[]).files(root().join(folder));
    files.iter().map(|path| path.strip_prefix(root()).unwrap().to_str().unwrap().into()).collect()
}

#[derive(Default)]
pub struct Page {
    pub path: String,
    /// Those that no test has taken yet.
    pub blocks: Vec<String>,
    /// Code within the text.
    pub spans: Vec<String>,
    pub links: Vec<String>,
    pub anchors: Vec<String>,
}

impl Page {
    pub fn all() -> Vec<Self> {
        let paths = [vec!["README.md".into()], files_under("docs"), files_under("examples")].concat();
        paths.iter().filter(|path| path.ends_with(".md")).map(|path| Self::read(path)).collect()
    }

    pub fn read(path: &str) -> Self {
        let source = fs::read_to_string(root().join(path)).unwrap();
        let (mut page, mut text) = (Self { path: path.into(), ..Self::default() }, String::new());
        for event in Parser::new_ext(&source, Options::ENABLE_TABLES) {
            match event {
                Event::Start(Tag::CodeBlock(_) | Tag::Heading { .. }) => text.clear(),
                Event::End(TagEnd::CodeBlock) => page.blocks.push(text.clone()),
                Event::End(TagEnd::Heading(_)) => page.anchors.push(anchor(&text)),
                Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => {
                    page.links.push(dest_url.to_string());
                }
                Event::Text(more) => text.push_str(&more),
                Event::Code(span) => {
                    text.push_str(&span);
                    page.spans.push(span.to_string());
                }
                _ => {}
            }
        }
        page
    }

    /// The first of the remaining blocks that holds `text`, less its lines that are in `NOT_RUN`.
    #[track_caller]
    pub fn take(&mut self, text: &str) -> String {
        let Some(index) = self.blocks.iter().position(|block| block.contains(text)) else {
            panic!("{} has no block with {text:?}", self.path)
        };
        let block = self.blocks.remove(index);
        block.split_inclusive('\n').filter(|line| !self.is_excused(line)).collect()
    }

    pub fn unaccounted(&self) -> Vec<String> {
        let blocks = self.blocks.iter().filter(|block| !self.is_excused(block));
        blocks.map(|block| format!("{}: no test runs {block}", self.path)).collect()
    }

    fn is_excused(&self, code: &str) -> bool {
        NOT_RUN.iter().any(|(path, text, _)| *path == self.path && code.contains(text))
    }
}

/// As GitHub makes it of a heading.
fn anchor(heading: &str) -> String {
    heading.to_lowercase().replace(|c: char| !c.is_alphanumeric() && !" -_".contains(c), "").replace(' ', "-")
}
