//! A key-value client for the object store: S3, or a directory that every machine shares.

use std::{
    fs::DirBuilder,
    io,
    os::unix::fs::DirBuilderExt,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use futures_util::{Stream, TryStreamExt};
use object_store::{
    ClientConfigKey, ObjectMeta, ObjectStore, ObjectStoreExt, RetryConfig,
    aws::{AmazonS3Builder, AmazonS3ConfigKey},
    local::LocalFileSystem,
    path::Path,
    prefix::PrefixStore,
};
use tokio::runtime::Handle;
use url::Url;
use weir_engine::{EngineError, Result, backend::BlobBackend};
use weir_spec::Digest;

/// The key of the object that contains the store's format version. Every store has this object.
pub(crate) const FORMAT_OBJECT_KEY: &str = "format";

const S3_PERMISSIONS_HELP: &str = "access is denied; check the credentials, and grant `s3:GetObject`, `s3:PutObject` and \
    `s3:ListBucket`, without which S3 reports a missing object as 403";

#[derive(Clone)]
pub(crate) struct ObjectStoreClient(Arc<ObjectStoreInner>);

struct ObjectStoreInner {
    url: Url,
    store: Box<dyn ObjectStore>,
    runtime: Handle,
    outage_count: AtomicU64,
}

fn open_backend(url: &Url) -> std::result::Result<Box<dyn ObjectStore>, Box<dyn std::error::Error>> {
    if let Ok(directory) = url.to_file_path()
        && url.scheme() == "file"
    {
        // Only the last path component is created, so that an unmounted share is an error.
        if !directory.is_dir() {
            DirBuilder::new()
                .mode(0o700)
                .recursive(directory.parent().is_some_and(|parent| parent.is_dir()))
                .create(&directory)?;
        }
        return Ok(Box::new(LocalFileSystem::new_with_prefix(directory)?.with_fsync(true)));
    }
    // Callers that need a longer timeout retry the request themselves.
    let retry_config = RetryConfig { max_retries: 3, retry_timeout: Duration::from_secs(5), ..RetryConfig::default() };
    let bucket = AmazonS3Builder::from_env()
        .with_url(url.as_str())
        .with_retry(retry_config)
        .with_config(AmazonS3ConfigKey::Client(ClientConfigKey::Timeout), "10m")
        .with_config(AmazonS3ConfigKey::Client(ClientConfigKey::ReadTimeout), "30s")
        .build()?;
    Ok(Box::new(PrefixStore::new(bucket, Path::from_url_path(url.path())?)))
}

impl ObjectStoreClient {
    pub(crate) fn open(url: &Url) -> Result<Self> {
        let store = open_backend(url).map_err(|error| build_unavailable_error(url, error))?;
        Ok(Self(Arc::new(ObjectStoreInner {
            url: url.clone(),
            store,
            runtime: Handle::current(),
            outage_count: 0.into(),
        })))
    }

    fn record_outage(&self, error: impl std::fmt::Display) -> EngineError {
        self.0.outage_count.fetch_add(1, Ordering::Relaxed);
        build_unavailable_error(&self.0.url, error)
    }

    fn convert_error(&self, error: object_store::Error) -> EngineError {
        match error {
            // A 403 cannot be treated as a missing object, since it may also be a revoked permission.
            object_store::Error::PermissionDenied { .. } if self.0.url.scheme() == "s3" => {
                self.record_outage(format_args!("{S3_PERMISSIONS_HELP} ({error})"))
            }
            _ => self.record_outage(error),
        }
    }

    /// Awaits `operation`, but returns an error if any store request failed meanwhile. An expression that cannot load a
    /// blob fails its step, and a transient outage must not fail a step.
    pub(crate) async fn fail_on_store_error<T>(&self, operation: impl Future<Output = Result<T>>) -> Result<T> {
        let initial_outage_count = self.0.outage_count.load(Ordering::Relaxed);
        let output = operation.await?;
        if self.0.outage_count.load(Ordering::Relaxed) != initial_outage_count {
            return Err(build_unavailable_error(&self.0.url, "a request failed"));
        }
        Ok(output)
    }

    pub(crate) async fn get_object(&self, key: &str) -> Result<Option<Vec<u8>>> {
        match async { self.0.store.get(&key.into()).await?.bytes().await }.await {
            Ok(bytes) => Ok(Some(bytes.into())),
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            Err(error) => Err(self.convert_error(error)),
        }
    }

    /// Fetches a referenced object. A missing object is corruption, or an outage if the format object is missing too.
    pub(crate) async fn get_required_object(&self, key: &str) -> Result<Vec<u8>> {
        match self.get_object(key).await? {
            Some(bytes) => Ok(bytes),
            None if self.get_object(FORMAT_OBJECT_KEY).await?.is_none() => {
                Err(self.record_outage("its `format` object is missing"))
            }
            None => Err(EngineError::Corrupt(format!(
                "the store {} has no `{key}`; every server and worker must be given the same `--store`",
                self.0.url
            ))),
        }
    }

    pub(crate) async fn put_object(&self, key: &str, bytes: Vec<u8>) -> Result<()> {
        self.0.store.put(&key.into(), bytes.into()).await.map(drop).map_err(|error| self.convert_error(error))
    }

    pub(crate) async fn has_object(&self, key: &str) -> Result<bool> {
        match self.0.store.head(&key.into()).await {
            Ok(_) => Ok(true),
            Err(object_store::Error::NotFound { .. }) => Ok(false),
            Err(error) => Err(self.convert_error(error)),
        }
    }

    /// Yields the names of the objects in `directory` that sort after `after_name`, in any order.
    pub(crate) fn stream_names_after(
        &self,
        directory: &str,
        after_name: &str,
    ) -> impl Stream<Item = Result<String>> + use<> {
        let objects =
            self.0.store.list_with_offset(Some(&directory.into()), &format!("{directory}/{after_name}").into());
        let client = self.clone();
        objects.map_ok(extract_file_name).map_err(move |error| client.convert_error(error))
    }

    /// Returns the sorted names of the objects in `directory` that sort after `after_name`.
    pub(crate) async fn list_keys_after(&self, directory: &str, after_name: &str) -> Result<Vec<String>> {
        let mut names: Vec<_> = self.stream_names_after(directory, after_name).try_collect().await?;
        names.sort();
        Ok(names)
    }

    /// Returns the names of the objects in `directory`, without those in its subdirectories.
    pub(crate) async fn list_direct_children(&self, directory: &str) -> Result<Vec<String>> {
        let listing = self.0.store.list_with_delimiter(Some(&directory.into())).await;
        Ok(listing.map_err(|error| self.convert_error(error))?.objects.into_iter().map(extract_file_name).collect())
    }
}

fn extract_file_name(object: ObjectMeta) -> String {
    object.location.filename().unwrap_or_default().into()
}

fn build_unavailable_error(url: &Url, error: impl std::fmt::Display) -> EngineError {
    EngineError::Unavailable(format!("the store {url} cannot be used: {error}"))
}

fn format_blob_key(digest: Digest) -> String {
    format!("blobs/{}", digest.to_hex())
}

impl BlobBackend for ObjectStoreClient {
    fn describe_location(&self, digest: Digest) -> String {
        format!("`{}` in the store {}", format_blob_key(digest), self.0.url)
    }

    fn read_blob(&self, digest: Digest) -> io::Result<Vec<u8>> {
        self.0.runtime.block_on(self.get_required_object(&format_blob_key(digest))).map_err(io::Error::other)
    }

    fn write_blob(&self, digest: Digest, bytes: &[u8]) -> io::Result<()> {
        self.0.runtime.block_on(self.put_object(&format_blob_key(digest), bytes.into())).map_err(io::Error::other)
    }
}

#[cfg(test)]
mod tests {
    use std::{
        io::{BufRead, BufReader, Write},
        net::TcpListener,
    };

    use super::*;

    #[tokio::test]
    async fn a_403_names_the_required_permissions() {
        #[allow(deprecated, reason = "Weir is built with this provider")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let endpoint = format!("http://{}", listener.local_addr().unwrap());
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                BufReader::new(&stream).lines().find(|line| line.as_ref().unwrap().is_empty());
                stream.write_all(b"HTTP/1.1 403 Forbidden\r\nContent-Length: 0\r\nConnection: close\r\n\r\n").unwrap();
            }
        });
        let url = Url::parse("s3://bucket").unwrap();
        let builder = AmazonS3Builder::new().with_url(url.as_str()).with_endpoint(endpoint).with_allow_http(true);
        let store = Box::new(builder.with_access_key_id("id").with_secret_access_key("key").build().unwrap());
        let inner = ObjectStoreInner { url, store, runtime: Handle::current(), outage_count: 0.into() };
        let client = ObjectStoreClient(Arc::new(inner));
        for error in [client.get_object("missing").await.unwrap_err(), client.has_object("missing").await.unwrap_err()]
        {
            assert!(error.to_string().contains("`s3:ListBucket`"), "{error}");
        }
    }
}
