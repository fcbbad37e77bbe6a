//! Content-addressed storage of blobs in a [`BlobBackend`]. Reads are verified and cached.

use std::{io, sync::Arc};

use lru::LruCache;
use parking_lot::Mutex;
use weir_spec::{
    Digest, Value,
    value::{Blob, BlobAccess, BlobKind, count_json_nodes},
};

/// Maximum total size of the cached values. The cache lets many steps read one blob with a single load.
const MAX_CACHE_BYTES: usize = 160 << 20;

/// A value with many nodes is far larger in memory than as text, so each node counts as at least this many bytes.
const MIN_CACHE_BYTES_PER_NODE: usize = 5;

/// Larger JSON blobs are loaded one at a time, so that concurrent readers of one blob share a single copy.
const MAX_CONCURRENT_LOAD_BYTES: usize = 1 << 20;

/// The storage of an engine's blobs. All methods block.
pub trait BlobBackend: Send + Sync {
    /// Returns the location of the blob `digest`, for error messages.
    fn describe_location(&self, digest: Digest) -> String;

    fn read_blob(&self, digest: Digest) -> io::Result<Vec<u8>>;

    /// Writes `bytes`, and returns only when they are durable.
    fn write_blob(&self, digest: Digest, bytes: &[u8]) -> io::Result<()>;
}

pub struct BlobStore {
    backend: Box<dyn BlobBackend>,
    cache: Mutex<BlobCache>,
    large_load_lock: Mutex<()>,
}

struct BlobCache {
    values: LruCache<(Digest, BlobKind), (Value, usize)>,
    size_bytes: usize,
}

impl BlobCache {
    fn evict_to_fit(&mut self, new_size_bytes: usize) {
        while self.size_bytes + new_size_bytes > MAX_CACHE_BYTES
            && let Some((_, (_, size_bytes))) = self.values.pop_lru()
        {
            self.size_bytes -= size_bytes;
        }
    }
}

impl BlobStore {
    pub fn new(backend: impl BlobBackend + 'static) -> Arc<Self> {
        Arc::new(Self {
            backend: Box::new(backend),
            cache: Mutex::new(BlobCache { values: LruCache::unbounded(), size_bytes: 0 }),
            large_load_lock: Mutex::default(),
        })
    }

    pub(crate) fn read_verified_bytes(&self, digest: Digest) -> io::Result<Vec<u8>> {
        let bytes = self.backend.read_blob(digest)?;
        if Digest::hash_bytes(&bytes) != digest {
            return Err(io::Error::other(format!("{} is corrupt", self.backend.describe_location(digest))));
        }
        Ok(bytes)
    }

    /// Returns `value` with its blobs loaded. Uses a blocking thread only if `value` contains blobs.
    pub async fn resolve_blobs(self: &Arc<Self>, value: &Value) -> io::Result<Value> {
        let store = self.clone();
        let value = value.clone();
        if value.has_blobs() {
            tokio::task::spawn_blocking(move || value.resolve_blobs(&*store)).await?
        } else {
            Ok(value)
        }
    }

    pub(crate) async fn spill_to_blobs(self: &Arc<Self>, value: &Value) -> io::Result<Value> {
        let store = self.clone();
        let value = value.clone();
        if value.is_within_inline_limit() {
            Ok(value)
        } else {
            tokio::task::spawn_blocking(move || value.spill_to_blobs(&*store)).await?
        }
    }

    /// Frees the cached values. Call when no active run remains to read them.
    pub fn clear_cache(&self) {
        let mut cache = self.cache.lock();
        cache.values.clear();
        cache.size_bytes = 0;
    }
}

impl BlobAccess for BlobStore {
    fn load(&self, blob: &Blob) -> io::Result<Value> {
        let key = (blob.digest, blob.kind);
        let get_cached_value = || self.cache.lock().values.get(&key).map(|(value, _)| value.clone());
        if let Some(value) = get_cached_value() {
            return Ok(value);
        }
        let is_large = blob.kind == BlobKind::Json && blob.weight > MAX_CONCURRENT_LOAD_BYTES;
        let _large_load_guard = is_large.then(|| self.large_load_lock.lock());
        if let Some(value) = get_cached_value() {
            return Ok(value);
        }
        let bytes = self.read_verified_bytes(blob.digest)?;
        let node_count = match blob.kind {
            BlobKind::Text => 1,
            BlobKind::Json => count_json_nodes(str::from_utf8(&bytes).map_err(io::Error::other)?),
        };
        let size_bytes = bytes.len().max(node_count * MIN_CACHE_BYTES_PER_NODE);
        self.cache.lock().evict_to_fit(size_bytes);
        let value = blob.decode(&bytes)?;
        let mut cache = self.cache.lock();
        cache.evict_to_fit(size_bytes);
        if cache.values.put(key, (value.clone(), size_bytes)).is_none() {
            cache.size_bytes += size_bytes;
        }
        Ok(value)
    }

    fn save(&self, bytes: &[u8]) -> io::Result<Digest> {
        let digest = Digest::hash_bytes(bytes);
        self.backend.write_blob(digest, bytes).map(|()| digest)
    }
}
