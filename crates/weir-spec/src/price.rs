//! The prices of models, and the cost of one request.

use std::collections::BTreeMap;

use rust_decimal::Decimal;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};

// Serialized in journals and in `weir.toml`. The doc comments are the descriptions in the settings schema.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Price {
    /// Dollars per million input tokens.
    #[serde(deserialize_with = "deserialize_non_negative")]
    #[schemars(with = "f64")]
    pub input: Decimal,
    /// Dollars per million output tokens.
    #[serde(deserialize_with = "deserialize_non_negative")]
    #[schemars(with = "f64")]
    pub output: Decimal,
    /// Dollars per million input tokens that are read from the provider's cache; `input` by default.
    #[serde(default, deserialize_with = "deserialize_optional_non_negative", skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<f64>")]
    pub cache_read: Option<Decimal>,
    /// Dollars per million input tokens that are written to the provider's cache; `input` by default.
    #[serde(default, deserialize_with = "deserialize_optional_non_negative", skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<f64>")]
    pub cache_write: Option<Decimal>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub long_context: Option<LongContextPrice>,
}

// Serialized as part of a `Price`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct LongContextPrice {
    /// A request with more input tokens than this has the `long_context` prices for all of its tokens.
    pub above_tokens: u64,
    /// Replaces `input`.
    #[serde(deserialize_with = "deserialize_non_negative")]
    #[schemars(with = "f64")]
    pub input: Decimal,
    /// Replaces `output`.
    #[serde(deserialize_with = "deserialize_non_negative")]
    #[schemars(with = "f64")]
    pub output: Decimal,
    /// Replaces `cache_read`; `long_context.input` by default.
    #[serde(default, deserialize_with = "deserialize_optional_non_negative", skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<f64>")]
    pub cache_read: Option<Decimal>,
    /// Replaces `cache_write`; `long_context.input` by default.
    #[serde(default, deserialize_with = "deserialize_optional_non_negative", skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<f64>")]
    pub cache_write: Option<Decimal>,
}

/// Rejects a negative price, which would let a run exceed `max_dollars`.
fn deserialize_non_negative<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Decimal, D::Error> {
    let dollars = <Decimal as Deserialize>::deserialize(deserializer)?;
    if dollars < Decimal::ZERO { Err(serde::de::Error::custom("a price cannot be negative")) } else { Ok(dollars) }
}

fn deserialize_optional_non_negative<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Decimal>, D::Error> {
    deserialize_non_negative(deserializer).map(Some)
}

/// The tokens of one request. The four counts are disjoint.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TokenCounts {
    pub uncached_input: u64,
    pub cache_write: u64,
    pub cache_read: u64,
    /// Includes reasoning tokens.
    pub output: u64,
}

impl TokenCounts {
    pub fn total_input(&self) -> u64 {
        self.uncached_input.saturating_add(self.cache_write).saturating_add(self.cache_read)
    }
}

impl Price {
    /// Returns a price that has no cache or long-context prices.
    pub const fn new(input: Decimal, output: Decimal) -> Self {
        Self { input, output, cache_read: None, cache_write: None, long_context: None }
    }

    /// Returns the prices of a request with `tokens_in` input tokens. The result has no `long_context`.
    pub fn select_tier(&self, tokens_in: u64) -> Self {
        match self.long_context.filter(|tier| tokens_in > tier.above_tokens) {
            Some(LongContextPrice { input, output, cache_read, cache_write, .. }) => {
                Self { input, output, cache_read, cache_write, long_context: None }
            }
            None => Self { long_context: None, ..*self },
        }
    }

    /// Returns the highest input and output prices that a request with at most `max_tokens_in` input tokens can have.
    pub fn to_upper_bound(&self, max_tokens_in: u64) -> Self {
        let [base, tier] = [self.select_tier(0), self.select_tier(max_tokens_in)];
        let cache_prices = [base.cache_read, base.cache_write, tier.cache_read, tier.cache_write];
        let input = cache_prices.into_iter().flatten().fold(base.input.max(tier.input), Decimal::max);
        Self::new(input, base.output.max(tier.output))
    }

    /// Returns the cost of one request whose input is not cached.
    pub fn compute_cost(&self, tokens_in: u64, tokens_out: u64) -> Decimal {
        self.compute_request_cost(TokenCounts {
            uncached_input: tokens_in,
            output: tokens_out,
            ..TokenCounts::default()
        })
    }

    pub fn compute_request_cost(&self, counts: TokenCounts) -> Decimal {
        let tier = self.select_tier(counts.total_input());
        let microdollars = [
            (tier.input, counts.uncached_input),
            (tier.cache_write.unwrap_or(tier.input), counts.cache_write),
            (tier.cache_read.unwrap_or(tier.input), counts.cache_read),
            (tier.output, counts.output),
        ]
        .into_iter()
        .fold(Decimal::ZERO, |sum, (price, count)| sum.saturating_add(price.saturating_mul(count.into())));
        (microdollars / Decimal::from(1_000_000)).normalize()
    }
}

/// Prices keyed by `provider/name`, or by `provider/*` for all of a provider's models.
pub type PriceTable = BTreeMap<String, Price>;

/// Finds the price of `model`, or else of `model` without its date suffix, or else of its provider.
pub fn find_model_price<'a>(prices: &'a PriceTable, model: &str) -> Option<&'a Price> {
    prices.get(model).or_else(|| find_price_without_aliases(prices, strip_date_suffix(model)))
}

/// Finds the price of `model`, or else of its provider. This is the lookup of journal format 1.
pub fn find_price_without_aliases<'a>(prices: &'a PriceTable, model: &str) -> Option<&'a Price> {
    prices.get(model).or_else(|| prices.get(&format!("{}/*", model.split_once('/')?.0)))
}

/// Removes `-YYYYMMDD` or `-YYYY-MM-DD` from the end of `model`.
fn strip_date_suffix(model: &str) -> &str {
    let strip_pattern = |pattern: &str| {
        let (name, suffix) = model.split_at_checked(model.len().checked_sub(pattern.len())?)?;
        let mut byte_pairs = pattern.bytes().zip(suffix.bytes());
        byte_pairs.all(|(expected, byte)| byte == expected || expected == b'#' && byte.is_ascii_digit()).then_some(name)
    };
    ["-20######", "-20##-##-##"].into_iter().find_map(strip_pattern).unwrap_or(model)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build_tiered_price() -> Price {
        let source = r#"{"input": 2, "output": 10, "cache_read": 0.2, "cache_write": 2.5,
            "long_context": {"above_tokens": 1000, "input": 4, "output": 15, "cache_write": 5}}"#;
        serde_json::from_str(source).unwrap()
    }

    #[test]
    fn the_total_input_selects_the_tier_of_every_token() {
        let cases = [([700, 200, 100, 10], "0.00202"), ([700, 200, 101, 10], "0.004354"), ([0, 0, 0, 0], "0")];
        for ([uncached_input, cache_write, cache_read, output], expected) in cases {
            let counts = TokenCounts { uncached_input, cache_write, cache_read, output };
            assert_eq!(build_tiered_price().compute_request_cost(counts).to_string(), expected, "{counts:?}");
        }
    }

    #[test]
    fn no_request_costs_more_than_the_upper_bound() {
        let price = build_tiered_price();
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..1_000 {
            let [uncached_input, cache_write, cache_read, output] = [(); 4].map(|()| rng.u64(..700) * rng.u64(..2));
            let counts = TokenCounts { uncached_input, cache_write, cache_read, output };
            let max_tokens_in = counts.total_input() + rng.u64(..50);
            let max_cost = price.to_upper_bound(max_tokens_in).compute_cost(max_tokens_in, output);
            assert!(price.compute_request_cost(counts) <= max_cost, "{counts:?}");
        }
    }

    #[test]
    fn a_dated_model_has_the_price_of_its_alias() {
        let entries = [("a/m", 1), ("a/m-2026-01-01", 2), ("a/*", 3)];
        let prices = entries.map(|(model, input)| (model.to_owned(), Price::new(input.into(), Decimal::ONE))).into();
        let cases = [
            ("a/m-20261231", Some(1)),
            ("a/m-2026-12-31", Some(1)),
            ("a/m-2026-01-01", Some(2)),
            ("a/m-20b", Some(3)),
            ("b/éééééé", None),
        ];
        for (model, expected) in cases {
            assert_eq!(
                find_model_price(&prices, model).map(|price| price.input),
                expected.map(Decimal::from),
                "{model}"
            );
        }
    }
}
