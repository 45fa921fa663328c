//! Bytes that can be read in any order: a file on disk, or one version of a stored object.

use std::fs;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::sync::Arc;

use bytes::{Buf, Bytes};
use object_store::{GetOptions, GetResult, GetResultPayload, ObjectMeta, ObjectStore};
use phaseline_values::{Failure, Result};
use tokio::runtime::Handle;
use tokio_util::task::AbortOnDropHandle;

use crate::storage::{disk_failure, store_failure};
use phaseline_values::offload::joined;

/// Each request is read to its end at once, so that a slow consumer never holds a connection open.
const REQUEST_BYTES: u64 = 8 << 20;

#[derive(Clone)]
pub(super) enum Content {
    Disk(Arc<fs::File>),
    Memory(Bytes),
    Stored(Arc<Object>),
}

pub(super) struct Object {
    store: Arc<dyn ObjectStore>,
    version: ObjectMeta,
    action: String,
    runtime: Handle,
}

impl Content {
    /// `action` completes "cannot …".
    pub async fn stored(store: Arc<dyn ObjectStore>, found: GetResult, action: String) -> Result<Self> {
        let size = found.meta.size;
        Ok(match found.payload {
            GetResultPayload::File(file, _) => Self::Disk(Arc::new(file)),
            _ if size <= REQUEST_BYTES => Self::Memory(body(found, size, &action).await?),
            _ => Self::Stored(Arc::new(Object { store, version: found.meta, action, runtime: Handle::current() })),
        })
    }

    pub fn size(&self) -> io::Result<u64> {
        Ok(match self {
            Self::Disk(file) => file.metadata()?.len(),
            Self::Memory(bytes) => bytes.len() as u64,
            Self::Stored(object) => object.version.size,
        })
    }

    /// `range` lies within the size.
    pub fn range(&self, range: Range<u64>) -> io::Result<Bytes> {
        match self {
            Self::Disk(file) => {
                let mut bytes = vec![0; (range.end - range.start) as usize];
                (&**file).seek(SeekFrom::Start(range.start))?;
                (&**file).read_exact(&mut bytes).map(|()| bytes.into())
            }
            Self::Memory(bytes) => Ok(bytes.slice(range.start as usize..range.end as usize)),
            Self::Stored(object) => object.wait(object.request(range)),
        }
    }

    /// Front to back.
    pub fn reader(&self) -> io::Result<Box<dyn Read + Send>> {
        Ok(match self.clone() {
            Self::Disk(mut file) => file.rewind().map(|()| Box::new(file))?,
            Self::Memory(bytes) => Box::new(bytes.reader()),
            Self::Stored(object) => {
                Box::new(Download { next: object.request_from(0), object, offset: 0, held: Bytes::new() })
            }
        })
    }
}

/// The failure that a read of a file's content stands for.
pub(super) fn read_failure(action: &str, error: io::Error) -> Failure {
    error.downcast().unwrap_or_else(|error| disk_failure(action, &error))
}

type Request = AbortOnDropHandle<Result<Bytes>>;

impl Object {
    fn request(self: &Arc<Self>, range: Range<u64>) -> Request {
        let object = self.clone();
        AbortOnDropHandle::new(self.runtime.spawn(async move { object.fetch(range).await }))
    }

    fn request_from(self: &Arc<Self>, start: u64) -> Option<Request> {
        let size = self.version.size;
        (start < size).then(|| self.request(start..size.min(start + REQUEST_BYTES)))
    }

    fn wait(&self, request: Request) -> io::Result<Bytes> {
        joined(self.runtime.block_on(request)).map_err(io::Error::other)
    }

    async fn fetch(&self, range: Range<u64>) -> Result<Bytes> {
        let Self { store, version, action, .. } = self;
        let length = range.end - range.start;
        let options = GetOptions { if_match: version.e_tag.clone(), range: Some(range.into()), ..Default::default() };
        let identity = |meta: &ObjectMeta| (meta.size, meta.e_tag.clone().ok_or(meta.last_modified));
        match store.get_opts(&version.location, options).await {
            // Not every store honours the condition.
            Ok(found) if identity(&found.meta) == identity(version) => body(found, length, action).await,
            Ok(_) | Err(object_store::Error::Precondition { .. }) => {
                Err(Failure::data(format!("cannot {action}: it was replaced while it was being read")).transient())
            }
            Err(error) => Err(store_failure(action, &error)),
        }
    }
}

async fn body(found: GetResult, length: u64, action: &str) -> Result<Bytes> {
    let reason = match found.bytes().await {
        Ok(bytes) if bytes.len() as u64 == length => return Ok(bytes),
        Ok(bytes) => format!("{} of {length} bytes came", bytes.len()),
        Err(error) => store_failure("go on", &error).message,
    };
    Err(Failure::connection(format!("cannot {action}: the download broke off ({reason})")).transient())
}

/// Fetches one stretch while the one before it is read.
struct Download {
    object: Arc<Object>,
    held: Bytes,
    /// Where `next` starts.
    offset: u64,
    next: Option<Request>,
}

impl Read for Download {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.held.is_empty()
            && let Some(request) = self.next.take().or_else(|| self.object.request_from(self.offset))
        {
            self.held = self.object.wait(request)?;
            self.offset += self.held.len() as u64;
            self.next = self.object.request_from(self.offset);
        }
        (&mut self.held).reader().read(buffer)
    }
}
