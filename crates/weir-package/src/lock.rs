//! `weir.lock`: pins each `name@range` to an exact flow, and each MCP tool to its schemas.
//!
//! Each pin is one self-contained line, in sorted order, preceded by a blank line. Changes to different pins therefore
//! merge cleanly, and a conflict that git does report is resolved by keeping the lines of both sides.

use std::{collections::BTreeMap, fmt::Write, path::Path};

use serde::Deserialize;
use weir_compiler::{DiagnosticCode, UnlocatedDiagnostic};
use weir_spec::{Digest, contract::McpContract, digest::to_canonical_json};

use crate::{layout, specifier::parse_strict_version};

pub(crate) const LOCKFILE_NAME: &str = "weir.lock";
const LOCKFILE_VERSION: i64 = 1;

/// The pin of one flow. Serialized as an entry of `[flows]` in `weir.lock`.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct LockedPackage {
    pub(crate) version: String,
    pub(crate) contract: Digest,
    /// `None` for a package that Weir did not download.
    pub(crate) archive: Option<Digest>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Lockfile {
    /// By `name@range`.
    pub(crate) flows: BTreeMap<String, LockedPackage>,
    /// By `server/tool`.
    pub(crate) mcp: BTreeMap<String, McpContract>,
}

/// The serialized form of `weir.lock`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct LockfileDocument {
    version: i64,
    #[serde(default)]
    flows: BTreeMap<String, LockedPackage>,
    /// Each contract is a JSON string, because a schema may contain null, which TOML cannot represent.
    #[serde(default)]
    mcp: BTreeMap<String, String>,
}

impl Lockfile {
    /// Reads the lockfile in `directory`. Returns an empty lockfile if the file does not exist.
    pub(crate) fn load(directory: &Path) -> Result<Self, UnlocatedDiagnostic> {
        let path = directory.join(LOCKFILE_NAME);
        if !path.exists() {
            return Ok(Self::default());
        }
        Self::parse(&layout::read_text_file(&path)?).map_err(|diagnostic| UnlocatedDiagnostic {
            message: format!("`{}` {}", path.display(), diagnostic.message),
            ..diagnostic
        })
    }

    fn parse(text: &str) -> Result<Self, UnlocatedDiagnostic> {
        let build_invalid_error = |reason: String| {
            let help = match text.lines().any(|line| line.starts_with("<<<<<<<")) {
                true => "finish the merge: delete the conflict markers, and keep one line for each name",
                false => "restore the file from version control, or delete it to resolve all versions again",
            };
            UnlocatedDiagnostic::new(DiagnosticCode::Syntax, format!("is not valid: {reason}")).with_help(help)
        };
        let convert_toml_error = |error: toml::de::Error| {
            let line = error.span().and_then(|span| text.get(..span.start)).map_or(1, |text| text.split('\n').count());
            build_invalid_error(format!("line {line}: {}", error.message()))
        };
        let document = toml::from_str::<LockfileDocument>(text);
        let read_version = || toml::from_str::<toml::Table>(text).ok()?.get("version")?.as_integer();
        if let Some(format) = document.as_ref().map_or_else(|_| read_version(), |document| Some(document.version))
            && format != LOCKFILE_VERSION
        {
            let message = format!("has format {format}, and this Weir reads {LOCKFILE_VERSION}");
            return Err(UnlocatedDiagnostic::new(DiagnosticCode::UnsupportedVersion, message).with_help("upgrade Weir"));
        }
        let LockfileDocument { flows, mcp, .. } = document.map_err(convert_toml_error)?;
        if let Some((key, _)) = flows.iter().find(|(_, pin)| parse_strict_version(&pin.version).is_none()) {
            return Err(build_invalid_error(format!("`{key}` is not pinned to one version")));
        }
        let parse_contract = |(key, json): (String, String)| match serde_json::from_str::<McpContract>(&json) {
            Ok(contract) if key == format!("{}/{}", contract.server, contract.tool) => Ok((key, contract)),
            Ok(_) => Err(build_invalid_error(format!("`{key}` contains another tool's schemas"))),
            Err(error) => Err(build_invalid_error(format!("`{key}`: {error}"))),
        };
        Ok(Self { flows, mcp: mcp.into_iter().map(parse_contract).collect::<Result<_, _>>()? })
    }

    pub(crate) fn to_toml(&self) -> String {
        // A JSON string is a valid single-line TOML string, except that TOML requires DEL to be escaped.
        let quote = |text: &str| serde_json::Value::from(text).to_string().replace('\u{7f}', "\\u007f");
        let mut text =
            format!("# Written by Weir. Commit it; `weir upgrade FLOW` renews it.\nversion = {LOCKFILE_VERSION}\n");
        text += "\n[flows]\n";
        for (key, LockedPackage { version, contract, archive }) in &self.flows {
            let archive = archive.map(|archive| format!(", archive = \"{archive}\"")).unwrap_or_default();
            let _ =
                writeln!(text, "\n{} = {{ version = \"{version}\", contract = \"{contract}\"{archive} }}", quote(key));
        }
        text += "\n[mcp]\n";
        for (key, contract) in &self.mcp {
            let _ = writeln!(text, "\n{} = {}", quote(key), quote(&to_canonical_json(contract)));
        }
        text
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.flows.is_empty() && self.mcp.is_empty()
    }

    /// Adds the pins of `other`, replacing any pins with the same keys.
    pub(crate) fn merge(mut self, other: &Self) -> Self {
        self.flows.extend(other.flows.clone());
        self.mcp.extend(other.mcp.clone());
        self
    }
}

/// The lockfile on disk (`old`), and the lockfile that compilation requires (`new`).
pub struct LockfileDiff {
    pub(crate) old: Lockfile,
    pub(crate) new: Lockfile,
}

impl LockfileDiff {
    /// Returns one line for each pin that differs.
    pub fn format_changes(&self) -> Vec<String> {
        let Self { old, new } = self;
        let flows = new.flows.iter().filter_map(|(key, pin)| match old.flows.get(key) {
            None => Some(format!("pinned {key} to {}", pin.version)),
            Some(old_pin) if old_pin.version != pin.version => {
                Some(format!("moved {key} from {} to {}", old_pin.version, pin.version))
            }
            Some(old_pin) => (old_pin != pin).then(|| format!("pinned {key} to other contents of {}", pin.version)),
        });
        let tools = new.mcp.iter().filter(|(key, contract)| old.mcp.get(*key) != Some(contract));
        let dropped_flows = old.flows.keys().filter(|key| !new.flows.contains_key(*key));
        let dropped = dropped_flows.chain(old.mcp.keys().filter(|key| !new.mcp.contains_key(*key)));
        flows
            .chain(tools.map(|(key, _)| format!("pinned mcp:{key}")))
            .chain(dropped.map(|key| format!("dropped {key}")))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use weir_spec::Value;

    use super::*;

    #[test]
    fn lockfile_round_trips_arbitrary_strings() {
        let mut random = fastrand::Rng::with_seed(7);
        for _ in 0..200 {
            let mut generate_string = || {
                (0..6)
                    .filter_map(|_| random.choice("a\"'\\\n\u{7f}\0é/@ #=".chars().collect::<Vec<_>>()))
                    .collect::<String>()
            };
            let key = generate_string();
            let tool = generate_string();
            let description = generate_string();
            let pin = LockedPackage {
                version: "1.2.3-a+b".into(),
                contract: Digest::hash_bytes(&key),
                archive: random.bool().then(Digest::default),
            };
            let input_schema = Value::object([("description", description.into()), ("default", Value::Null)]);
            let contract = McpContract {
                server: "s".into(),
                tool: tool.as_str().into(),
                input_schema,
                output_schema: None,
                read_only: true,
                has_attachments: random.bool(),
            };
            let lock = Lockfile { flows: [(key, pin)].into(), mcp: [(format!("s/{tool}"), contract)].into() };
            assert_eq!(Lockfile::parse(&lock.to_toml()), Ok(lock));
        }
    }
}
