//! Object stores: `s3://` for input and output, and `https://` or `http://` for input.
//!
//! S3 takes its endpoint, region and credentials from the usual `AWS_*` variables. A cloud's instance
//! metadata service is asked only if the user says so, because elsewhere that request hangs.

use std::sync::Arc;
use std::time::Duration;

use datafusion::error::Result as PlanResult;
use datafusion::execution::object_store::{DefaultObjectStoreRegistry, ObjectStoreRegistry};
use datafusion::execution::runtime_env::{RuntimeEnv, RuntimeEnvBuilder};
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey as Key};
use object_store::client::SpawnedReqwestConnector;
use object_store::http::HttpBuilder;
use object_store::path::Path;
use object_store::{ClientOptions, ObjectStore, RetryConfig};
use url::Url;

use crate::{Error, Result};

/// Whether `text` names an object, and not a local file.
pub(crate) fn is_url(text: &str) -> bool {
    text.split_once("://")
        .is_some_and(|(scheme, _)| matches!(scheme, "s3" | "s3a" | "http" | "https"))
}

/// The store of a URL, and the object's path in it. An S3 key is taken as it is written.
pub(crate) fn locate(text: &str) -> Result<(Arc<dyn ObjectStore>, Path)> {
    let bad_url = |cause: &dyn std::fmt::Display| {
        Error::Usage(format!("bad URL {}: {cause}", without_secrets(text)))
    };
    let url = Url::parse(text).map_err(|cause| bad_url(&cause))?;
    let path = match is_s3(text) {
        true => Path::parse(text.splitn(4, '/').nth(3).unwrap_or_default()),
        false => Path::from_url_path(url.path()),
    };
    let path = path.map_err(|cause| bad_url(&cause))?;
    Ok((connect(&url)?, path))
}

pub(crate) fn is_s3(url: &str) -> bool {
    url.starts_with("s3")
}

/// A URL for messages: without a password, or the query that holds a signature.
pub(crate) fn without_secrets(text: &str) -> String {
    match Url::parse(text) {
        Ok(mut url) if is_url(text) && !is_s3(text) => {
            url.set_query(None);
            _ = url.set_password(None);
            url.into()
        }
        _ => text.to_owned(),
    }
}

/// A DataFusion environment in which statements find these stores by URL.
pub(crate) fn runtime_env() -> Result<Arc<RuntimeEnv>> {
    let builder = RuntimeEnvBuilder::new().with_object_store_registry(Arc::new(Stores::default()));
    Ok(builder.build_arc()?)
}

/// Connects to each bucket or host when it is first named.
#[derive(Debug, Default)]
struct Stores(DefaultObjectStoreRegistry);

impl ObjectStoreRegistry for Stores {
    fn register_store(
        &self,
        url: &Url,
        store: Arc<dyn ObjectStore>,
    ) -> Option<Arc<dyn ObjectStore>> {
        self.0.register_store(url, store)
    }

    fn get_store(&self, url: &Url) -> PlanResult<Arc<dyn ObjectStore>> {
        if is_url(url.as_str()) && self.0.get_store(url).is_err() {
            self.0.register_store(url, connect(url)?);
        }
        self.0.get_store(url)
    }
}

fn connect(url: &Url) -> Result<Arc<dyn ObjectStore>> {
    let connector = SpawnedReqwestConnector::new(spillring_datafusion::remote::handle());
    // The pauses between tries grow from 0.1 s, so a dead server is reported within seconds.
    let retries = RetryConfig {
        max_retries: 8,
        retry_timeout: Duration::from_secs(60),
        ..RetryConfig::default()
    };
    let store = if is_s3(url.as_str()) {
        let builder = s3_from_env().with_bucket_name(url.host_str().unwrap_or_default());
        let builder = builder.with_http_connector(connector).with_retry(retries);
        builder.build().map(|store| Arc::new(store) as _)
    } else {
        let mut server = url.clone();
        server.set_path("/");
        let options = ClientOptions::new().with_allow_http(url.scheme() == "http");
        let builder = HttpBuilder::new()
            .with_url(server)
            .with_client_options(options);
        let builder = builder.with_http_connector(connector).with_retry(retries);
        builder.build().map(|store| Arc::new(store) as _)
    };
    store.map_err(|cause| {
        let url = without_secrets(url.as_str());
        Error::Usage(format!("cannot connect to {url}: {cause}"))
    })
}

fn s3_from_env() -> AmazonS3Builder {
    let mut builder = AmazonS3Builder::from_env();
    let value = |key: Key| builder.get_config_value(&key);
    let is_plain_http = (value(Key::S3Endpoint).or_else(|| value(Key::Endpoint)))
        .is_some_and(|endpoint| endpoint.starts_with("http://"));
    let has_credentials = value(Key::AccessKeyId).is_some()
        || (value(Key::WebIdentityTokenFile).is_some() && value(Key::RoleArn).is_some())
        || value(Key::ContainerCredentialsRelativeUri).is_some()
        || (value(Key::ContainerCredentialsFullUri).is_some()
            && value(Key::ContainerAuthorizationTokenFile).is_some());
    let may_ask_instance = std::env::var("AWS_EC2_METADATA_DISABLED").is_ok_and(|v| v == "false");
    if is_plain_http {
        builder = builder.with_allow_http(true);
    }
    if !has_credentials && !may_ask_instance {
        builder = builder.with_skip_signature(true);
    }
    builder
}
