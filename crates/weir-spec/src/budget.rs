//! A run's budget, and its token and dollar usage.

use std::ops::{Add, AddAssign};

use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};

pub use crate::price::{
    LongContextPrice, Price, PriceTable, TokenCounts, find_model_price, find_price_without_aliases,
};
use crate::{Value, value::BlobKind};

/// A run's limits; `None` is unlimited. Serialized in journals.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Budget {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_tokens: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_dollars: Option<Decimal>,
    /// Maximum running time in milliseconds, excluding time spent waiting or sleeping.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_time: Option<u64>,
}

/// The tokens consumed by model requests, and their cost. Serialized in journals.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage {
    pub tokens_in: u64,
    pub tokens_out: u64,
    pub dollars: Decimal,
    /// Whether some tokens had no price, which makes `dollars` a lower bound.
    pub dollars_unmetered: bool,
}

impl Usage {
    pub fn total_tokens(&self) -> u64 {
        self.tokens_in.saturating_add(self.tokens_out)
    }

    pub fn is_zero(&self) -> bool {
        *self == Self::default()
    }

    pub fn from_tokens(tokens_in: u64, tokens_out: u64, price: Option<&Price>) -> Self {
        let counts = TokenCounts { uncached_input: tokens_in, output: tokens_out, ..TokenCounts::default() };
        Self::from_token_counts(counts, price)
    }

    /// Returns the usage of one request. The long-context threshold of `price` does not apply to a sum of requests.
    pub fn from_token_counts(counts: TokenCounts, price: Option<&Price>) -> Self {
        let (tokens_in, tokens_out) = (counts.total_input(), counts.output);
        let dollars = price.map(|price| price.compute_request_cost(counts));
        let dollars_unmetered = dollars.is_none() && (tokens_in, tokens_out) != (0, 0);
        Self { tokens_in, tokens_out, dollars: dollars.unwrap_or_default(), dollars_unmetered }
    }
}

/// A human-readable summary, such as `12.3k tokens, $0.04`.
impl std::fmt::Display for Usage {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self.total_tokens() {
            token_count @ ..10_000 => write!(f, "{token_count} tokens")?,
            token_count => write!(f, "{:.1}k tokens", token_count as f64 / 1e3)?,
        }
        match (self.dollars_unmetered, self.dollars.round_dp(4).normalize()) {
            (true, _) if self.dollars.is_zero() => Ok(()),
            (true, dollars) => write!(f, ", over ${dollars}"),
            (false, dollars) => write!(f, ", ${dollars}"),
        }
    }
}

impl Add for Usage {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            tokens_in: self.tokens_in.saturating_add(other.tokens_in),
            tokens_out: self.tokens_out.saturating_add(other.tokens_out),
            dollars: self.dollars.saturating_add(other.dollars).normalize(),
            dollars_unmetered: self.dollars_unmetered || other.dollars_unmetered,
        }
    }
}

impl AddAssign for Usage {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

/// The `max_tokens` of a `prompt` step that sets none, under every version of its contract. It includes reasoning.
/// `verify` recomputes reservations from it, so a change needs a new journal format.
pub const DEFAULT_MAX_OUTPUT_TOKENS: u64 = 32_000;

/// The default `max_tokens` in release 0.1.0, and so in a run of journal format 1. Every model accepts it.
pub const LEGACY_MAX_OUTPUT_TOKENS: u64 = 4_096;

/// Returns an upper bound on the input tokens of a `prompt` request: no tokenizer emits more than one token per byte.
pub fn estimate_max_input_tokens(input: &Value, schema: Option<&Value>) -> u64 {
    /// Covers the role markers and the instruction that requests JSON.
    const REQUEST_OVERHEAD_TOKENS: usize = 64;
    let get_size_bytes = |key| match input.get(key) {
        Some(Value::Text(text)) => text.len(),
        Some(Value::Blob(blob)) if blob.kind == BlobKind::Text => blob.weight,
        _ => 0,
    };
    // `schema` is sent twice: as the provider's structured output parameter, and as an instruction.
    (REQUEST_OVERHEAD_TOKENS
        + get_size_bytes("prompt")
        + get_size_bytes("system")
        + schema.map_or(0, |schema| 2 * schema.to_string().len())) as u64
}
