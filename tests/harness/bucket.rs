//! A prefix of its own in the test server's bucket.

use futures::{StreamExt, TryStreamExt};
use object_store::aws::AmazonS3Builder;
use object_store::path::Path;
use object_store::prefix::PrefixStore;
use object_store::{ObjectStore, ObjectStoreExt};
use url::Url;

use super::{runtime, server_url, unique};

pub struct Bucket {
    /// As a connection or the dataset store takes it.
    pub url: String,
    pub endpoint: String,
    pub secret: String,
    store: Box<dyn ObjectStore>,
}

impl Bucket {
    pub fn with(files: &[(&str, &str)]) -> Self {
        let mut url = Url::parse(&server_url("PHASELINE_TEST_S3_URL")).unwrap();
        url.set_path(&format!("{}/{}", url.path().trim_end_matches('/'), unique("test")));
        // Without these the library would look for a cloud role, and for Amazon's servers.
        let [endpoint, _, secret] = ["endpoint", "access_key_id", "secret_access_key"].map(|name| {
            let found = url.query_pairs().find(|(key, _)| key == name);
            found.unwrap_or_else(|| panic!("PHASELINE_TEST_S3_URL has no {name}")).1.into_owned()
        });
        let builder = AmazonS3Builder::new().with_bucket_name(url.host_str().unwrap());
        let builder = url.query_pairs().fold(builder, |it, (key, value)| it.with_config(key.parse().unwrap(), value));
        let store = Box::new(PrefixStore::new(builder.build().unwrap(), url.path()));
        let bucket = Self { url: url.into(), endpoint, secret, store };
        for &(name, text) in files {
            runtime().block_on(bucket.store.put(&Path::parse(name).unwrap(), text.to_owned().into())).unwrap();
        }
        bucket
    }

    #[track_caller]
    pub fn read(&self, name: &str) -> String {
        let bytes = runtime().block_on(async { self.store.get(&Path::parse(name)?).await?.bytes().await });
        String::from_utf8(bytes.unwrap().into()).unwrap()
    }

    pub fn names(&self) -> Vec<String> {
        runtime().block_on(self.store.list(None).map_ok(|object| object.location.into()).try_collect()).unwrap()
    }
}

impl Drop for Bucket {
    fn drop(&mut self) {
        let names = self.store.list(None).map_ok(|object| object.location).boxed();
        runtime().block_on(self.store.delete_stream(names).count());
    }
}
