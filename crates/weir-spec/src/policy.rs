//! The secrets and hosts that a run may access.

use serde::{Deserialize, Serialize};

/// Serialized in a run's admission. The default is for a command-line run, which has its user's permissions.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Policy {
    /// If true, scripts get a minimal environment, and `http` steps reach private addresses only for `allowed_hosts`.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub served: bool,
    /// Each entry is `host:port`, or `host` for any port.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub allowed_hosts: Vec<String>,
    /// The names of the secrets that the run may read; `None` allows all.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secrets: Option<Vec<String>>,
}

impl Policy {
    /// Returns whether the run may read the secret `name`. `WEIR_*` variables hold Weir's tokens and are denied.
    pub fn allows_secret(&self, name: &str) -> bool {
        !name.starts_with("WEIR_")
            && self.secrets.as_ref().is_none_or(|names| names.iter().any(|allowed| allowed == name))
    }
}
