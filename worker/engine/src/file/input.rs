//! The bytes of a file, wherever it lies and however it is compressed, for a reader on a blocking thread.

use std::fs;
use std::io::{self, Read, Seek, Write};
use std::sync::Arc;

use object_store::ObjectStoreExt;
use phaseline_values::{Failure, Result};

use super::compression::{MAGIC_BYTES, Stream, compression_of, unpacked};
use super::content::{Content, read_failure};
use super::{File, Location};
use crate::relay::RowSender;
use crate::storage::{NOT_IN_STORE, disk_failure, store_failure};
use phaseline_values::offload::offload;

/// A handy size for one read.
pub(super) const CHUNK_BYTES: usize = 256 << 10;

pub(super) struct Input {
    pub name: String,
    source: Source,
    /// The reading under way.
    stream: Option<Stream>,
}

enum Source {
    Rereadable(Content),
    Pipe(Arc<fs::File>),
}

impl Input {
    pub async fn open(File { name, location }: File) -> Result<Self> {
        let action = reading(&name);
        let source = match location {
            Location::Local(path) => {
                offload(move || open_local(&path).map_err(|error| disk_failure(&action, &error))).await?
            }
            Location::Stored(store, path) => {
                let found = store.get(&path).await.map_err(|error| match error {
                    object_store::Error::NotFound { .. } => Failure::data(format!("cannot {action}: {NOT_IN_STORE}")),
                    _ => store_failure(&action, &error),
                })?;
                Source::Rereadable(Content::stored(store, found, action).await?)
            }
        };
        Ok(Self { name, source, stream: None })
    }

    /// Replaces the content of `chunk` with the next `length` bytes, or fewer at the end of the file.
    pub fn read(&mut self, chunk: &mut Vec<u8>, length: usize) -> Result<()> {
        chunk.clear();
        let outcome = self.stream().and_then(|stream| stream.take(length as u64).read_to_end(chunk));
        outcome.map(drop).map_err(|error| self.failure(error))
    }

    /// The same bytes, in a form that can be [`rewound`](Self::rewound).
    pub fn rereadable(mut self, rows: &RowSender) -> Result<Self> {
        if let Source::Pipe(_) = self.source {
            self.source = Source::Rereadable(Content::Disk(Arc::new(self.temporary_copy(rows)?)));
        }
        self.rewound()
    }

    pub fn rewound(self) -> Result<Self> {
        match self.source {
            Source::Rereadable(_) => Ok(Self { stream: None, ..self }),
            Source::Pipe(_) => Err(self.failure(io::ErrorKind::NotSeekable.into())),
        }
    }

    /// For formats that are not read front to back. Only a compressed file or a pipe is copied.
    pub fn into_content(mut self, rows: &RowSender) -> Result<Content> {
        match self.plain_content()? {
            Some(content) => Ok(content),
            None => Ok(Content::Disk(Arc::new(self.temporary_copy(rows)?))),
        }
    }

    /// For libraries that need a file. All but a plain file on disk go through a nameless temporary one.
    pub fn into_seekable(mut self, rows: &RowSender) -> Result<fs::File> {
        let mut file = match self.plain_content()? {
            Some(Content::Disk(file)) => file.try_clone().map_err(|error| self.failure(error))?,
            _ => self.temporary_copy(rows)?,
        };
        file.rewind().map_err(|error| self.failure(error))?;
        Ok(file)
    }

    fn stream(&mut self) -> io::Result<&mut Stream> {
        let stream = match (self.stream.take(), &self.source) {
            (Some(stream), _) => stream,
            (None, Source::Rereadable(content)) => unpacked(content.reader()?)?,
            (None, Source::Pipe(pipe)) => unpacked(Box::new(pipe.clone()))?,
        };
        Ok(self.stream.insert(stream))
    }

    fn plain_content(&mut self) -> Result<Option<Content>> {
        let Source::Rereadable(content) = &self.source else { return Ok(None) };
        self.stream = None;
        let head = content.size().and_then(|size| content.range(0..size.min(MAGIC_BYTES)));
        Ok(compression_of(&head.map_err(|error| self.failure(error))?).is_none().then(|| content.clone()))
    }

    fn temporary_copy(&mut self, rows: &RowSender) -> Result<fs::File> {
        let action = format!("keep a temporary copy of {}", self.name);
        let mut copy = tempfile::tempfile().map_err(|error| disk_failure(&action, &error))?;
        let mut chunk = Vec::new();
        loop {
            rows.check_wanted()?;
            self.read(&mut chunk, CHUNK_BYTES)?;
            if chunk.is_empty() {
                return Ok(copy);
            }
            copy.write_all(&chunk).map_err(|error| disk_failure(&action, &error))?;
        }
    }

    fn failure(&self, error: io::Error) -> Failure {
        read_failure(&reading(&self.name), error)
    }
}

fn open_local(path: &std::path::Path) -> io::Result<Source> {
    let file = Arc::new(fs::File::open(path)?);
    match file.metadata()? {
        about if about.is_dir() => Err(io::ErrorKind::IsADirectory.into()),
        about if about.is_file() => Ok(Source::Rereadable(Content::Disk(file))),
        _ => Ok(Source::Pipe(file)),
    }
}

pub(super) fn reading(name: &str) -> String {
    format!("read the file {name}")
}
