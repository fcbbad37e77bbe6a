//! A package's descriptive metadata, from the `relay` block of its `package.json`. The metadata never affects a run.

use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::layout;

/// An estimated cost or duration. Serialized in `package.json` and `registry.json`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct EstimateRange {
    pub min: f64,
    pub max: f64,
}

/// Serialized as the `relay` block of `package.json`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PackageMetadata {
    pub display_name: String,
    pub tags: Vec<String>,
    pub audience: Vec<String>,
    pub estimated_cost_usd: Option<EstimateRange>,
    pub estimated_duration_min: Option<EstimateRange>,
}

impl PackageMetadata {
    pub fn from_directory(directory: &Path) -> Option<Self> {
        Self::deserialize(layout::try_read_package_json(directory)?.get("relay")?).ok()
    }
}

impl EstimateRange {
    pub fn format_dollars(self) -> String {
        self.format_range(
            |amount| if amount > 0.0 && amount < 0.01 { format!("${amount}") } else { format!("${amount:.2}") },
        )
    }

    pub fn format_minutes(self) -> String {
        self.format_range(|amount| amount.to_string()) + " min"
    }

    fn format_range(self, format_amount: impl Fn(f64) -> String) -> String {
        if self.min == self.max {
            format_amount(self.min)
        } else {
            format!("{} to {}", format_amount(self.min), format_amount(self.max))
        }
    }
}
