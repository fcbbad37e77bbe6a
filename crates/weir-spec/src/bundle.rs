//! A bundle: a FlowSpec, its assets and its sub-flows, identified by one digest.
//!
//! ```text
//! spec.canonical.json  preflight.json  lockfile.json  metadata.json  assets/…
//! flows/<contract digest>/spec.canonical.json  flows/<contract digest>/assets/…
//! mcp/<contract digest>.json
//! ```

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::json;

use crate::{
    Digest, FlowSpec, Text, Value,
    contract::{McpContract, UnknownVersionError},
    digest::to_canonical_json,
    flowspec::FlowSpecError,
};

pub const BUNDLE_FORMAT_VERSION: u32 = 1;

const SPEC_FILE_NAME: &str = "spec.canonical.json";
const PREFLIGHT_FILE_NAME: &str = "preflight.json";
const METADATA_FILE_NAME: &str = "metadata.json";
pub const ASSETS_DIRECTORY: &str = "assets";

pub type BundleFiles = BTreeMap<String, Arc<[u8]>>;

#[derive(Clone, Debug)]
pub struct Bundle {
    files: BundleFiles,
    digest: Digest,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Asset {
    pub bytes: Arc<[u8]>,
    pub is_executable: bool,
}

/// A compiled flow, with the assets that its scripts use.
#[derive(Clone, Debug)]
pub struct BundledFlow {
    pub spec: FlowSpec,
    pub assets: BTreeMap<String, Asset>,
    /// The contracts of the MCP tools that the flow uses.
    pub mcp_contracts: Vec<Arc<McpContract>>,
}

/// The inferred type of a flow's result, so that serving needs no compiler. Serialized as a bundle's `preflight.json`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ResultMetadata {
    /// The JSON Schema of a served result.
    pub result_schema: Value,
    /// Whether a served result is `{"value": output}`, because the output is not always an object.
    pub wraps_result: bool,
    /// The possible values of `output.verdict`; empty if unknown.
    pub verdicts: Vec<Text>,
}

/// Serialized as a bundle's `metadata.json`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BundleMetadata {
    pub format: u32,
    pub version: String,
    /// The paths of the files that have the executable bit set.
    pub executable: BTreeSet<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum BundleError {
    #[error("the bundle has format {0}, and this Weir reads up to {BUNDLE_FORMAT_VERSION}; upgrade Weir")]
    UnsupportedFormat(u32),
    #[error("the bundle's `{0}` is missing or not valid: {1}")]
    InvalidFile(String, String),
    #[error(transparent)]
    InvalidSpec(#[from] FlowSpecError),
    #[error(transparent)]
    BuiltinVersion(#[from] UnknownVersionError),
    #[error(
        "the bundle uses `{0}`, which is neither a flow that it contains nor a built-in of this Weir; upgrade Weir"
    )]
    UnknownTool(Text),
}

impl BundledFlow {
    /// Hashes the FlowSpec and the assets. The digest also covers sub-flows, through `requires`.
    pub fn compute_contract_digest(&self) -> Digest {
        let assets: BTreeMap<_, _> = self
            .assets
            .iter()
            .map(|(path, asset)| (path, (Digest::hash_bytes(&asset.bytes), asset.is_executable)))
            .collect();
        Digest::hash_canonical_json(&json!({"spec": self.spec.digest(), "assets": assets}))
    }
}

/// Returns whether `path` is valid in a bundle: relative, and interpreted identically on every operating system.
pub fn is_portable_path(path: &str) -> bool {
    !path.contains(['\\', ':', '\0']) && path.split('/').all(|segment| !matches!(segment, "" | "." | ".."))
}

/// Returns the path prefix of the sub-flow with `contract_digest`, or of the main flow if it is `None`.
pub fn format_flow_prefix(contract_digest: Option<Digest>) -> String {
    contract_digest.map(|digest| format!("flows/{}/", digest.to_hex())).unwrap_or_default()
}

fn format_mcp_contract_path(contract_digest: Digest) -> String {
    format!("mcp/{}.json", contract_digest.to_hex())
}

impl Bundle {
    pub fn from_flows<'a>(
        main_flow: &'a BundledFlow,
        sub_flows: impl IntoIterator<Item = (Digest, &'a BundledFlow)>,
        result_metadata: &ResultMetadata,
        version: &str,
    ) -> Self {
        let mut files = BundleFiles::new();
        let mut metadata =
            BundleMetadata { format: BUNDLE_FORMAT_VERSION, version: version.into(), executable: BTreeSet::new() };
        let sub_flows = sub_flows.into_iter().map(|(digest, flow)| (Some(digest), flow));
        for (contract_digest, flow) in sub_flows.chain([(None, main_flow)]) {
            let prefix = format_flow_prefix(contract_digest);
            files.insert(format!("{prefix}{SPEC_FILE_NAME}"), flow.spec.to_canonical_json().into_bytes().into());
            for contract in &flow.mcp_contracts {
                let path = format_mcp_contract_path(contract.compute_digest());
                files.insert(path, to_canonical_json(contract).into_bytes().into());
            }
            for (path, asset) in &flow.assets {
                let path = format!("{prefix}{ASSETS_DIRECTORY}/{path}");
                if asset.is_executable {
                    metadata.executable.insert(path.clone());
                }
                files.insert(path, asset.bytes.clone());
            }
        }
        let lock = json!({"version": 1, "requires": main_flow.spec.requires});
        for (path, json) in [
            (PREFLIGHT_FILE_NAME, to_canonical_json(result_metadata)),
            (METADATA_FILE_NAME, to_canonical_json(&metadata)),
            ("lockfile.json", to_canonical_json(&lock)),
        ] {
            files.insert(path.into(), json.into_bytes().into());
        }
        Self::from_files(files)
    }

    pub fn from_files(files: BundleFiles) -> Self {
        let mut bundle = Self { files, digest: Digest::default() };
        bundle.digest = Digest::hash_bytes(bundle.build_manifest());
        bundle
    }

    /// Builds the contents of `manifest.json`, whose SHA-256 is the bundle's digest.
    pub fn build_manifest(&self) -> String {
        let mut files: Vec<_> = self.files.iter().collect();
        files.sort_by(|a, b| a.0.encode_utf16().cmp(b.0.encode_utf16()));
        let entries = files.iter().map(
            |(path, bytes)| json!({"bytes": bytes.len(), "path": path, "sha256": Digest::hash_bytes(bytes).to_hex()}),
        );
        to_canonical_json(&entries.collect::<Vec<_>>())
    }

    pub fn digest(&self) -> Digest {
        self.digest
    }

    pub fn files(&self) -> &BundleFiles {
        &self.files
    }

    fn read_text_file(&self, path: &str) -> Result<&str, BundleError> {
        let bytes = self
            .files
            .get(path)
            .ok_or_else(|| BundleError::InvalidFile(path.into(), "there is no such file".into()))?;
        str::from_utf8(bytes).map_err(|error| BundleError::InvalidFile(path.into(), error.to_string()))
    }

    fn read_json_file<T: DeserializeOwned>(&self, path: &str) -> Result<T, BundleError> {
        serde_json::from_str(self.read_text_file(path)?)
            .map_err(|error| BundleError::InvalidFile(path.into(), error.to_string()))
    }

    pub fn read_metadata(&self) -> Result<BundleMetadata, BundleError> {
        #[derive(Deserialize)]
        struct BundleFormatHeader {
            format: u32,
        }
        match self.read_json_file::<BundleFormatHeader>(METADATA_FILE_NAME)?.format {
            1..=BUNDLE_FORMAT_VERSION => self.read_json_file(METADATA_FILE_NAME),
            format => Err(BundleError::UnsupportedFormat(format)),
        }
    }

    pub fn read_result_metadata(&self) -> Result<ResultMetadata, BundleError> {
        self.read_json_file(PREFLIGHT_FILE_NAME)
    }

    pub fn read_mcp_contract(&self, contract_digest: Digest) -> Result<McpContract, BundleError> {
        self.read_json_file(&format_mcp_contract_path(contract_digest))
    }

    /// Returns whether the bundle contains a sub-flow with `contract_digest`.
    pub fn contains_flow(&self, contract_digest: Digest) -> bool {
        self.files.contains_key(&format!("{}{SPEC_FILE_NAME}", format_flow_prefix(Some(contract_digest))))
    }

    pub fn read_spec(&self, contract_digest: Option<Digest>) -> Result<FlowSpec, BundleError> {
        Ok(FlowSpec::from_json(
            self.read_text_file(&format!("{}{SPEC_FILE_NAME}", format_flow_prefix(contract_digest)))?,
        )?)
    }
}
