//! Selects the environment variables that a child process inherits from Weir.

use std::{ffi::OsString, sync::LazyLock};

use crate::env_vars::WEIR_ENCRYPTION_KEY;

pub(crate) const MINIMAL_ENV_VARS: &[&str] = &["PATH", "HOME", "LANG", "TZ", "TMPDIR"];

#[derive(Clone, Copy)]
pub(crate) enum EnvInheritance<'a> {
    /// All variables except Weir's tokens, `WEIR_*TOKEN`, and its encryption key.
    All,
    /// Only the listed variables. A name that ends with `_` matches as a prefix.
    Only(&'a [&'a str]),
}

impl EnvInheritance<'_> {
    pub(super) fn iter_env_vars(self) -> impl Iterator<Item = &'static (OsString, OsString)> {
        static PARENT_ENV_VARS: LazyLock<Vec<(OsString, OsString)>> = LazyLock::new(|| std::env::vars_os().collect());
        PARENT_ENV_VARS.iter().filter(move |(name, _)| {
            let name = name.to_string_lossy();
            match self {
                Self::All => !(name.starts_with("WEIR_") && name.ends_with("TOKEN") || name == WEIR_ENCRYPTION_KEY),
                Self::Only(names) => {
                    names.iter().any(|pattern| name == *pattern || pattern.ends_with('_') && name.starts_with(pattern))
                }
            }
        })
    }
}
