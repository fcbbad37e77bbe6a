//! `registry.json`: Relay's catalog format, with one entry for each version, newest first.

use std::{cmp::Reverse, collections::BTreeMap};

use nodejs_semver::Version;
use regex::RegexBuilder;
use serde::{Deserialize, Serialize};

use crate::{
    metadata::EstimateRange,
    specifier::{is_package_name, parse_strict_version},
};

pub(super) const INDEX_VERSION: u32 = 1;

/// One version of a package. Serialized as an entry of `flows` in `registry.json`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PackageRelease {
    pub name: String,
    pub version: String,
    #[serde(default)]
    pub display_name: String,
    #[serde(default)]
    pub description: String,
    #[serde(default)]
    pub tags: Vec<String>,
    #[serde(default)]
    pub audience: Vec<String>,
    pub estimated_cost_usd: Option<EstimateRange>,
    pub estimated_duration_min: Option<EstimateRange>,
    #[serde(default)]
    pub readme_excerpt: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repo_url: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dist: Option<ReleaseArtifact>,
}

/// The location and checksum of a release's archive. Serialized as `dist` in `registry.json`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ReleaseArtifact {
    /// A URL, or a path relative to the directory of `registry.json`.
    pub tarball: String,
    /// The archive's SHA-256 in hex, or its SHA-1 for an npm package.
    pub shasum: String,
}

impl PackageRelease {
    pub fn format_label(&self) -> String {
        format!("{}@{}", self.name, self.version)
    }

    pub fn is_newer_than(&self, version: &str) -> bool {
        parse_strict_version(&self.version) > parse_strict_version(version)
    }
}

#[derive(Debug, Default)]
pub struct RegistryIndex {
    /// Sorted by name, then newest first. Boxed, because collecting and sorting a large index is dominated by moves.
    releases: Vec<(Version, Box<PackageRelease>)>,
}

impl RegistryIndex {
    pub(super) fn parse(text: &str) -> Result<Self, String> {
        /// The serialized form of `registry.json`.
        #[derive(Deserialize)]
        struct IndexDocument<Flows> {
            version: u32,
            flows: Flows,
        }
        let format_version_error =
            |version| format!("it has format {version}, and this Weir reads {INDEX_VERSION}; upgrade Weir");
        let flows = match serde_json::from_str::<IndexDocument<Vec<Box<PackageRelease>>>>(text) {
            Ok(IndexDocument { version: INDEX_VERSION, flows }) => flows,
            Ok(IndexDocument { version, .. }) => return Err(format_version_error(version)),
            Err(error) => {
                let format = serde_json::from_str::<IndexDocument<Option<serde::de::IgnoredAny>>>(text).ok();
                let unsupported_version =
                    format.map(|document| document.version).filter(|version| *version != INDEX_VERSION);
                return Err(unsupported_version
                    .map_or_else(|| format!("its `registry.json` is not valid: {error}"), format_version_error));
            }
        };
        // Names and versions are used in paths and arguments, so an entry with an invalid name or version is skipped.
        let validate_release = |release: Box<PackageRelease>| {
            Some((parse_strict_version(&release.version).filter(|_| is_package_name(&release.name))?, release))
        };
        let mut releases: Vec<_> = flows.into_iter().filter_map(validate_release).collect();
        releases.sort_by(|a, b| a.1.name.cmp(&b.1.name).then_with(|| b.0.cmp(&a.0)));
        Ok(Self { releases })
    }

    /// Returns the releases of the package `name`, newest first.
    pub(crate) fn find_versions(&self, name: &str) -> &[(Version, Box<PackageRelease>)] {
        let tail = &self.releases[self.releases.partition_point(|(_, release)| *release.name < *name)..];
        &tail[..tail.partition_point(|(_, release)| release.name == name)]
    }

    /// Iterates over each package's newest stable release, or its newest prerelease if it has no stable release.
    pub fn iter_latest_releases(&self) -> impl Iterator<Item = &PackageRelease> + Clone {
        let packages = self.releases.chunk_by(|a, b| a.1.name == b.1.name);
        packages
            .map(|versions| &*versions.iter().find(|(version, _)| !version.is_prerelease()).unwrap_or(&versions[0]).1)
    }

    /// Returns the packages that match every term of `query`, ignoring case. Matches in names and tags rank first.
    pub fn search_releases(&self, query: &str) -> Vec<&PackageRelease> {
        let compile_term = |term| RegexBuilder::new(&regex::escape(term)).case_insensitive(true).build().ok();
        let Some(terms) = query.split_whitespace().map(compile_term).collect::<Option<Vec<_>>>() else {
            return Vec::new();
        };
        let score_term = |release: &PackageRelease, term: &regex::Regex| match term.find(&release.name) {
            Some(name_match) if name_match.len() == release.name.len() => Some(16),
            Some(_) => Some(8),
            None if release.tags.iter().chain([&release.display_name]).any(|text| term.is_match(text)) => Some(4),
            None if release.audience.iter().chain([&release.description]).any(|text| term.is_match(text)) => Some(2),
            None => term.is_match(&release.readme_excerpt).then_some(1),
        };
        let mut ranked: BTreeMap<Reverse<u32>, Vec<&PackageRelease>> = BTreeMap::new();
        for release in self.iter_latest_releases() {
            if let Some(score) = terms.iter().map(|term| score_term(release, term)).sum() {
                ranked.entry(Reverse(score)).or_default().push(release);
            }
        }
        ranked.into_values().flatten().collect()
    }
}
