//! Makes the client for a storage URL, be it a connection's or the dataset store's.

use std::path::Path as LocalPath;
use std::sync::Arc;
use std::time::Duration;

use object_store::aws::AmazonS3Builder;
use object_store::azure::MicrosoftAzureBuilder;
use object_store::gcp::{GcpCredential, GoogleCloudStorageBuilder};
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::prefix::PrefixStore;
use object_store::{BackoffConfig, ObjectStore, Result, RetryConfig, StaticCredentialProvider};
use phaseline_engine::store_failure;
use phaseline_proto::outage::Outage;
use phaseline_spec::{Credentials, StorageKind, StorageUrl};

use super::http::Connector;

/// Few and quick, since a step has retries of its own. The time is long so that a long download can still resume.
const RETRIES: RetryConfig = RetryConfig {
    backoff: BackoffConfig { init_backoff: Duration::from_millis(100), max_backoff: Duration::from_secs(2), base: 3.0 },
    max_retries: 3,
    retry_timeout: Duration::from_secs(24 * 3600),
};

const CONTACT_PAUSE: Duration = Duration::from_secs(1);

/// The store that `PHASELINE_DATA_URL` names. Nothing is asked of a server yet.
pub fn dataset_store(url: &str) -> Result<Arc<dyn ObjectStore>, String> {
    open(&StorageUrl::parse(url)?)
}

/// Returns once the store has taken this process's credentials. It lists a folder that holds nothing.
pub async fn reach_dataset_store(store: &dyn ObjectStore) {
    let (outage, folder) = (Outage::new("not ready without the dataset store"), Path::from("readiness"));
    loop {
        let listed = store.list_with_delimiter(Some(&folder)).await;
        if outage.watch(listed.map_err(|error| store_failure("list PHASELINE_DATA_URL", &error).message)).is_some() {
            return;
        }
        tokio::time::sleep(CONTACT_PAUSE).await;
    }
}

/// Synced, since a receipt may point at a dataset.
pub fn folder_store(folder: &LocalPath) -> Result<Arc<dyn ObjectStore>, String> {
    let cannot = |error: &dyn std::error::Error| format!("cannot create the folder {}: {error}", folder.display());
    std::fs::create_dir_all(folder).map_err(|error| cannot(&error))?;
    let store = LocalFileSystem::new_with_prefix(folder).map_err(|error| cannot(&error))?;
    Ok(Arc::new(store.with_fsync(true).with_automatic_cleanup(true)))
}

pub(super) fn open(url: &StorageUrl) -> Result<Arc<dyn ObjectStore>, String> {
    let store = match url.kind {
        StorageKind::Folder => return folder_store(url.root.as_ref()),
        _ if url.options.get("endpoint").is_some_and(|endpoint| !is_address(endpoint)) => {
            return Err("the URL's `endpoint` is no valid address".into());
        }
        StorageKind::S3 => s3(url),
        StorageKind::Google => google(url),
        StorageKind::Azure => azure(url),
    };
    // The library's complaint about a key may quote it.
    let store = store.map_err(|error| match (url.credentials, url.kind) {
        (Credentials::Given, StorageKind::Google) => {
            "`service_account_key` takes the whole content of a JSON key file, percent-encoded".into()
        }
        (Credentials::Given, StorageKind::Azure) => "the URL's `access_key` or `sas_token` is malformed".into(),
        _ => error.to_string(),
    })?;
    let root = Path::parse(&url.root).map_err(|_| "the URL's path holds a control character")?;
    Ok(Arc::new(PrefixStore::new(store, root)))
}

/// The library panics on what these two parsers refuse.
fn is_address(endpoint: &str) -> bool {
    url::Url::parse(endpoint).is_ok() && endpoint.parse::<tonic::transport::Uri>().is_ok()
}

/// The URL's options, by the library's names for them.
fn settings<'u>(url: &'u StorageUrl, endpoint: &'static str) -> impl Iterator<Item = (&'static str, &'u str)> {
    let given = url.options.iter().filter_map(move |(&key, value)| match key {
        "conditional_writes" => None,
        "endpoint" => Some((endpoint, value.trim_end_matches('/'))),
        "virtual_hosted_style" => Some(("virtual_hosted_style_request", value)),
        "account" => Some(("account_name", value)),
        _ => Some((key, value)),
    });
    given.chain((url.credentials == Credentials::Anonymous).then_some(("skip_signature", "true")))
}

fn s3(url: &StorageUrl) -> Result<Box<dyn ObjectStore>> {
    let mut builder =
        if url.credentials == Credentials::Ambient { AmazonS3Builder::from_env() } else { Default::default() };
    for (key, value) in settings(url, "aws_endpoint_url_s3") {
        builder = builder.with_config(key.parse()?, value);
    }
    let builder = builder.with_bucket_name(&url.bucket).with_retry(RETRIES);
    Ok(Box::new(builder.with_http_connector(Connector { is_s3: true }).build()?))
}

fn google(url: &StorageUrl) -> Result<Box<dyn ObjectStore>> {
    let mut builder = match url.credentials {
        Credentials::Ambient => GoogleCloudStorageBuilder::from_env(),
        Credentials::Given => GoogleCloudStorageBuilder::new(),
        // Without any, the library reads the key file in the worker's home folder.
        Credentials::Anonymous => GoogleCloudStorageBuilder::new()
            .with_credentials(Arc::new(StaticCredentialProvider::new(GcpCredential { bearer: String::new() }))),
    };
    for (key, value) in settings(url, "base_url") {
        builder = builder.with_config(key.parse()?, value);
    }
    let builder = builder.with_bucket_name(&url.bucket).with_retry(RETRIES);
    Ok(Box::new(builder.with_http_connector(Connector { is_s3: false }).build()?))
}

fn azure(url: &StorageUrl) -> Result<Box<dyn ObjectStore>> {
    let mut builder =
        if url.credentials == Credentials::Ambient { MicrosoftAzureBuilder::from_env() } else { Default::default() };
    for (key, value) in settings(url, "endpoint") {
        builder = builder.with_config(key.parse()?, value);
    }
    let builder = builder.with_container_name(&url.bucket).with_retry(RETRIES);
    Ok(Box::new(builder.with_http_connector(Connector { is_s3: false }).build()?))
}

#[cfg(test)]
mod tests {
    /// No request is made.
    #[test]
    fn the_library_knows_every_option() {
        let common = "endpoint=http://127.0.0.1:1&allow_http=true&conditional_writes=false";
        let google = r#"{"private_key":"","private_key_id":"","client_email":"","disable_oauth":true}"#;
        for url in [
            "s3://b/p?access_key_id=a&secret_access_key=b&session_token=c&region=r&virtual_hosted_style=true",
            &format!("gs://b?service_account_key={google}"),
            "az://c?account=a&access_key=AAAA",
            "az://c?account=a&sas_token=sv%3D1%26sig%3Dx",
            "az://c?account=a&tenant_id=t&client_id=i&client_secret=s",
        ] {
            assert_eq!(super::dataset_store(&format!("{url}&{common}")).err(), None, "{url}");
        }
        for url in ["gs://b?service_account_key=\"hunter2\"", "az://c?account=a&access_key=hunter2!"] {
            assert!(!super::dataset_store(&format!("{url}&{common}")).unwrap_err().contains("hunter2"));
        }
    }
}
