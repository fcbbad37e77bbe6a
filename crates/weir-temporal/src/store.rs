//! The layout of a cluster's object store.
//!
//! ```text
//! format              the format version
//! blobs/<digest>      a blob or an offloaded payload
//! bundles/2/<digest>  a registered flow's bundle
//! bundles/<digest>    the bundle of a flow that a server of format 1 registered
//! journals/<run>      a finished run's journal
//! logs/<run>/<time>-… a chunk of step output
//! ```
//!
//! Invariant: every object except an archived journal is content-addressed, so writing it before a commit that then
//! fails is harmless. A journal is archived only after its last entry is in a history.

use std::sync::Arc;

use foldhash::HashMap;
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use parking_lot::RwLock;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use url::Url;
use weir_engine::{
    EngineError, LogLine, Result, StateDirectory,
    backend::{Base64Bundle, BlobStore, JournalBatch, PreparedProgram},
    now_ms, require_supported_format,
};
use weir_spec::{
    Digest, Program, Value,
    value::{Blob, BlobAccess, BlobKind},
};
use weir_tools::limits::LOG_PAGE_BYTES;

use crate::{
    limits::MAX_INLINE_PAYLOAD_BYTES,
    object_store_client::{FORMAT_OBJECT_KEY, ObjectStoreClient},
    protocol::{CLUSTER_FORMAT_VERSION, JournalSegment, PayloadRef},
};

/// Maximum number of store requests that one task has in flight.
pub(crate) const MAX_CONCURRENT_REQUESTS: usize = 16;

/// A log chunk's timestamp is taken before the chunk is written, so a reader of a live run lags by this duration.
const LOG_READ_LAG_MS: u64 = 3_000;

pub(crate) struct ClusterStore {
    /// The format that the store was created with. No process of an earlier format can open the store.
    pub(crate) format: u64,
    pub(crate) objects: ObjectStoreClient,
    pub(crate) blobs: Arc<BlobStore>,
    pub(crate) state_directory: StateDirectory,
    program_cache: RwLock<HashMap<Digest, Arc<PreparedProgram>>>,
    /// Prevents concurrent first invocations of a flow from each storing its bundle.
    registration_lock: tokio::sync::Mutex<()>,
}

/// The field that every format of a stored object has. It is serialized.
#[derive(Serialize, Deserialize)]
struct StoreFormatHeader {
    format: u64,
}

/// The object `journals/<run>`. It is serialized.
#[derive(Serialize, Deserialize)]
struct ArchivedJournal {
    format: u32,
    #[serde(rename = "last")]
    last_sequence: u64,
    hash: Digest,
    lines: String,
}

fn format_bundle_key(digest: Digest) -> String {
    format!("bundles/2/{}", digest.to_hex())
}

fn decode_utf8(bytes: Vec<u8>) -> Result<String> {
    String::from_utf8(bytes).map_err(|error| EngineError::Corrupt(error.to_string()))
}

impl ClusterStore {
    /// Opens the store at `url`. Bundle assets, if needed, are extracted under `state_directory`.
    pub(crate) async fn open(url: &Url, state_directory: StateDirectory) -> Result<Self> {
        let objects = ObjectStoreClient::open(url)?;
        let format = match objects.get_object(FORMAT_OBJECT_KEY).await? {
            Some(bytes) => parse_object::<StoreFormatHeader>(FORMAT_OBJECT_KEY, &bytes)?.format,
            None => {
                let header = StoreFormatHeader { format: CLUSTER_FORMAT_VERSION.into() };
                objects.put_object(FORMAT_OBJECT_KEY, serde_json::to_vec(&header)?).await?;
                header.format
            }
        };
        require_supported_format(format_args!("the store {url}"), format, CLUSTER_FORMAT_VERSION)?;
        Ok(Self {
            format,
            blobs: BlobStore::new(objects.clone()),
            objects,
            state_directory,
            program_cache: RwLock::default(),
            registration_lock: ().into(),
        })
    }

    pub(crate) async fn register_program(&self, program: &Arc<Program>) -> Result<Arc<PreparedProgram>> {
        let digest = program.bundle.digest();
        if let Some(prepared_program) = self.get_cached_program(digest) {
            return Ok(prepared_program);
        }
        let _registration_guard = self.registration_lock.lock().await;
        if let Some(prepared_program) = self.get_cached_program(digest) {
            return Ok(prepared_program);
        }
        let bytes = serde_json::to_vec(&Base64Bundle::from_bundle(&program.bundle))?;
        self.objects.put_object(&format_bundle_key(digest), bytes).await?;
        Ok(self.cache_program(program.clone()))
    }

    pub(crate) async fn load_program(&self, digest: Digest) -> Result<Arc<PreparedProgram>> {
        if let Some(prepared_program) = self.get_cached_program(digest) {
            return Ok(prepared_program);
        }
        let mut key = format_bundle_key(digest);
        if self.format == 1 && !self.objects.has_object(&key).await? {
            key = format!("bundles/{}", digest.to_hex());
        }
        let bundle = parse_object::<Base64Bundle>(&key, &self.objects.get_required_object(&key).await?)?
            .into_verified_bundle(digest);
        let bundle = bundle.ok_or_else(|| EngineError::Corrupt(format!("`{key}` in the store is corrupt")))?;
        Ok(self.cache_program(tokio::task::spawn_blocking(|| Program::new(bundle)).await??.into()))
    }

    /// Lists the digest of every flow that a server of format 1 has admitted a run of.
    pub(crate) async fn list_format_1_flow_digests(&self) -> Result<Vec<Digest>> {
        let names = self.objects.list_direct_children("bundles").await?;
        Ok(names.iter().filter_map(|name| format!("sha256:{name}").parse().ok()).collect())
    }

    pub(crate) fn stream_archived_run_ids(&self) -> impl Stream<Item = Result<String>> {
        self.objects.stream_names_after("journals", "0")
    }

    pub(crate) async fn has_archived_journal(&self, run_id: &str) -> Result<bool> {
        self.objects.has_object(&format!("journals/{run_id}")).await
    }

    fn get_cached_program(&self, digest: Digest) -> Option<Arc<PreparedProgram>> {
        self.program_cache.read().get(&digest).cloned()
    }

    fn cache_program(&self, program: Arc<Program>) -> Arc<PreparedProgram> {
        let mut cache = self.program_cache.write();
        cache
            .entry(program.bundle.digest())
            .or_insert_with(|| PreparedProgram::new(program, &self.state_directory).into())
            .clone()
    }

    pub(crate) async fn encode_payload(&self, value: &impl Serialize) -> Result<PayloadRef> {
        self.encode_string_payload(serde_json::to_string(value)?).await
    }

    async fn encode_string_payload(&self, string: String) -> Result<PayloadRef> {
        if string.len() <= MAX_INLINE_PAYLOAD_BYTES {
            Ok(PayloadRef::Inline(string))
        } else {
            self.offload_payload(PayloadRef::Inline(string)).await
        }
    }

    /// Writes an inline `payload` to the store, whatever its size, and returns the reference.
    pub(crate) async fn offload_payload(&self, payload: PayloadRef) -> Result<PayloadRef> {
        let PayloadRef::Inline(string) = payload else { return Ok(payload) };
        let blobs = self.blobs.clone();
        Ok(PayloadRef::Stored(tokio::task::spawn_blocking(move || blobs.save(string.as_bytes())).await??))
    }

    pub(crate) async fn decode_payload<T: DeserializeOwned>(&self, payload: &PayloadRef) -> Result<T> {
        let string = self.decode_string_payload(payload).await?;
        serde_json::from_str(string.as_str().unwrap_or_default()).map_err(|error| {
            EngineError::UnsupportedFormat(format!("a message was written by a newer Weir ({error}); upgrade Weir"))
        })
    }

    async fn decode_string_payload(&self, payload: &PayloadRef) -> Result<Value> {
        Ok(match payload {
            PayloadRef::Inline(string) => string.as_str().into(),
            PayloadRef::Stored(digest) => {
                let blob = Blob { digest: *digest, kind: BlobKind::Text, weight: 0, depth: 0 };
                self.blobs.resolve_blobs(&Value::Blob(blob.into())).await?
            }
        })
    }

    pub(crate) async fn encode_segment(&self, batch: JournalBatch) -> Result<JournalSegment> {
        Ok(JournalSegment {
            last_sequence: batch.last_sequence,
            hash: batch.hash,
            lines: self.encode_string_payload(decode_utf8(batch.lines)?).await?,
        })
    }

    /// Concatenates the lines of `segments` without verifying them. `DecodedJournal::decode_batch` verifies the batch.
    pub(crate) async fn concat_segments(&self, segments: Vec<JournalSegment>) -> Result<JournalBatch> {
        let empty_batch = JournalBatch::new(0, Digest::default());
        let decoded_segments = stream::iter(segments).map(|segment| async move {
            self.decode_string_payload(&segment.lines).await.map(|lines| (segment.last_sequence, segment.hash, lines))
        });
        let append_segment = |mut batch: JournalBatch, (last_sequence, hash, lines): (u64, Digest, Value)| async move {
            batch.lines.extend(lines.as_str().unwrap_or_default().as_bytes());
            Ok(JournalBatch { last_sequence, hash, ..batch })
        };
        decoded_segments.buffered(MAX_CONCURRENT_REQUESTS).try_fold(empty_batch, append_segment).await
    }

    pub(crate) async fn write_archived_journal(&self, run_id: &str, format: u32, batch: JournalBatch) -> Result<()> {
        let journal = ArchivedJournal {
            format,
            last_sequence: batch.last_sequence,
            hash: batch.hash,
            lines: decode_utf8(batch.lines)?,
        };
        self.objects.put_object(&format!("journals/{run_id}"), serde_json::to_vec(&journal)?).await
    }

    pub(crate) async fn read_archived_journal(&self, run_id: &str) -> Result<Option<JournalBatch>> {
        let key = format!("journals/{run_id}");
        let Some(bytes) = self.objects.get_object(&key).await? else { return Ok(None) };
        require_supported_format(
            format_args!("the journal of the run `{run_id}`"),
            parse_object::<StoreFormatHeader>(&key, &bytes)?.format,
            CLUSTER_FORMAT_VERSION,
        )?;
        let ArchivedJournal { last_sequence, hash, lines, .. } = parse_object(&key, &bytes)?;
        Ok(Some(JournalBatch { last_sequence, hash, lines: lines.into() }))
    }

    pub(crate) async fn append_log(&self, run_id: &str, lines: Vec<u8>) -> Result<()> {
        self.objects
            .put_object(&format!("logs/{run_id}/{:015}-{:.16}", now_ms(), Digest::hash_bytes(&lines).to_hex()), lines)
            .await
    }

    /// Returns about `LOG_PAGE_BYTES` of the log lines written since `from_ms`, and the `from_ms` for the next call.
    pub(crate) async fn read_log(&self, run_id: &str, from_ms: u64, is_finished: bool) -> Result<(Vec<LogLine>, u64)> {
        let directory = &format!("logs/{run_id}");
        let parse_timestamp_ms =
            |name: &String| name.split('-').next().and_then(|prefix| prefix.parse().ok()).unwrap_or(0);
        let until_ms = if is_finished { u64::MAX } else { now_ms() - LOG_READ_LAG_MS };
        let mut names = self.objects.list_keys_after(directory, &format!("{from_ms:015}")).await?;
        names.retain(|name| parse_timestamp_ms(name) < until_ms);
        let mut chunks = stream::iter(names)
            .map(|name| async move {
                let bytes = self.objects.get_object(&format!("{directory}/{name}")).await?;
                Ok::<_, EngineError>((parse_timestamp_ms(&name), bytes.unwrap_or_default()))
            })
            .buffered(MAX_CONCURRENT_REQUESTS);
        let mut lines = Vec::new();
        let mut page_bytes = 0;
        let mut next_ms = from_ms;
        // A page ends only between timestamps, since the cursor cannot distinguish the chunks of one millisecond.
        while let Some((timestamp_ms, bytes)) = chunks.try_next().await?
            && (page_bytes < LOG_PAGE_BYTES || timestamp_ms < next_ms)
        {
            lines.extend(LogLine::parse_lines(&bytes));
            page_bytes += bytes.len();
            next_ms = timestamp_ms + 1;
        }
        lines.sort_by_key(|line| line.at);
        Ok((lines, next_ms))
    }
}

fn parse_object<T: DeserializeOwned>(key: &str, bytes: &[u8]) -> Result<T> {
    serde_json::from_slice(bytes)
        .map_err(|error| EngineError::Corrupt(format!("`{key}` in the store is corrupt: {error}")))
}
