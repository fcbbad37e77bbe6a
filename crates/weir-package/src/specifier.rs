//! `name@range`: a package name and a range of acceptable versions.

use std::{fmt, str::FromStr};

use nodejs_semver::{Range, Version};
use weir_spec::flowspec::is_valid_id;

use crate::{
    error::{PackageError, Result},
    limits,
};

#[derive(Clone, Debug)]
pub struct PackageSpecifier {
    /// Safe to use as a file name, a URL path segment and a command-line argument.
    pub name: String,
    /// The range's source text.
    pub range: String,
    parsed_range: Range,
}

pub(crate) fn is_package_name(text: &str) -> bool {
    is_valid_id(text) && !text.starts_with('_')
}

/// Parses `text` only if it is a canonical semver version: not `v1.0.0` or `1.0`.
pub(crate) fn parse_strict_version(text: &str) -> Option<Version> {
    Version::parse(text).ok().filter(|version| version.to_string() == text)
}

impl PackageSpecifier {
    pub fn new(name: &str, range: &str) -> Result<Self> {
        if !is_package_name(name) {
            let error = PackageError::new(format!("`{name:.60}` is not a valid package name"));
            return Err(error.with_help("a name has letters, digits, `.`, `_` and `-`; a path starts with `./`"));
        }
        let range = if matches!(range.trim(), "" | "latest") { "*" } else { range.trim() };
        // npm parses the incomplete range `1.2.3 ||` as any version, which is never the intent.
        let is_well_formed =
            range.len() <= limits::MAX_VERSION_RANGE_BYTES && range.split("||").all(|part| !part.trim().is_empty());
        let parsed_range = is_well_formed.then(|| Range::parse(range).ok()).flatten().ok_or_else(|| {
            PackageError::new(format!("`{range:.60}` is not a valid version range"))
                .with_help("write it as for npm: `1.2.3`, `^1.2.0`, `~1.2.0` or `>=1.2.0 <3`")
        })?;
        Ok(Self { name: name.into(), range: range.into(), parsed_range })
    }

    /// Returns whether an installed `version` satisfies the range. Like npm's `latest`, `*` accepts a prerelease too.
    pub(crate) fn accepts_installed_version(&self, version: &str) -> bool {
        self.range == "*" || parse_strict_version(version).is_some_and(|version| self.matches_version(&version))
    }

    pub(crate) fn matches_version(&self, version: &Version) -> bool {
        self.parsed_range.satisfies(version)
    }
}

impl FromStr for PackageSpecifier {
    type Err = PackageError;

    fn from_str(text: &str) -> Result<Self> {
        let (name, range) = text.rsplit_once('@').filter(|(name, _)| !name.is_empty()).unwrap_or((text, "*"));
        Self::new(name, range)
    }
}

impl fmt::Display for PackageSpecifier {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}@{}", self.name, self.range)
    }
}
