//! A download that breaks off is never taken for a shorter file.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use futures::stream::{self, BoxStream, StreamExt};
use object_store::memory::InMemory;
use object_store::path::Path;
use object_store::{
    CopyOptions, Error, GetOptions, GetResult, GetResultPayload, ListResult, MultipartUpload, ObjectMeta, ObjectStore,
    ObjectStoreExt, PutMultipartOptions, PutOptions, PutPayload, PutResult, Result,
};
use phaseline_engine::{Format, ReadOptions};

use crate::support::{Rows, assert_fails, read_file, stored};

/// Sends nothing of a file from the byte `end` on.
#[derive(Debug)]
struct Breaking {
    files: InMemory,
    end: u64,
    says_so: bool,
}

impl fmt::Display for Breaking {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("a breaking store")
    }
}

#[async_trait]
impl ObjectStore for Breaking {
    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        let found = self.files.get_opts(path, options).await?;
        if found.range.end <= self.end {
            return Ok(found);
        }
        let sent = self.files.get_range(path, found.range.start..self.end).await;
        let reset = self.says_so.then(|| Err(Error::Generic { store: "test", source: "connection reset".into() }));
        Ok(GetResult {
            payload: GetResultPayload::Stream(stream::iter([sent].into_iter().chain(reset)).boxed()),
            ..found
        })
    }

    async fn put_opts(&self, path: &Path, payload: PutPayload, options: PutOptions) -> Result<PutResult> {
        self.files.put_opts(path, payload, options).await
    }

    async fn put_multipart_opts(&self, path: &Path, options: PutMultipartOptions) -> Result<Box<dyn MultipartUpload>> {
        self.files.put_multipart_opts(path, options).await
    }

    fn delete_stream(&self, paths: BoxStream<'static, Result<Path>>) -> BoxStream<'static, Result<Path>> {
        self.files.delete_stream(paths)
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        self.files.list(prefix)
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.files.list_with_delimiter(prefix).await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.files.copy_opts(from, to, options).await
    }
}

#[tokio::test]
async fn a_download_that_breaks_off_is_transient() {
    let line = format!("{{\"a\":\"{}\"}}\n", "x".repeat(991));
    // The larger file takes two requests. Each ends after a whole row, so what came would make a sound file.
    for (format, lines) in [(Format::JsonLines, 10), (Format::JsonLines, 9000), (Format::Csv, 10), (Format::Csv, 9000)]
    {
        let content = if format == Format::Csv { line.replace(['{', '"'], "y") } else { line.clone() }.repeat(lines);
        for says_so in [true, false] {
            let end = (content.len() - 2 * line.len()) as u64;
            let store: Arc<dyn ObjectStore> = Arc::new(Breaking { files: InMemory::new(), end, says_so });
            store.put(&"the.file".into(), content.clone().into()).await.unwrap();
            let outcome = read_file(stored(&store), ReadOptions::new(format), &mut Rows::default()).await;
            assert!(assert_fails(outcome, "the download broke off").transient);
        }
    }
}
