//! Computes the usage of a `claude` session from its events.
//!
//! The CLI reports a turn's tokens several times: at the start of the turn, with each content block, and at the end. It
//! reports the cost only in a `result` event, whose totals replace the estimate.

use std::collections::HashMap;

use rust_decimal::Decimal;
use weir_spec::{
    Value,
    budget::{Price, PriceTable, TokenCounts, Usage, find_model_price},
};

use super::cli::get_value_at;
use crate::input::to_decimal;

/// The keys of uncached input, cache writes, cache reads and output, in that order.
const USAGE_KEYS: [&str; 4] =
    ["input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens", "output_tokens"];
const MODEL_USAGE_KEYS: [&str; 4] = ["inputTokens", "cacheCreationInputTokens", "cacheReadInputTokens", "outputTokens"];

fn read_counts(usage: &Value, keys: [&str; 4]) -> [u64; 4] {
    keys.map(|key| get_value_at(usage, &[key]).as_u64().unwrap_or(0))
}

fn convert_counts([uncached_input, cache_write, cache_read, output]: [u64; 4], price: Option<&Price>) -> Usage {
    Usage::from_token_counts(TokenCounts { uncached_input, cache_write, cache_read, output }, price)
}

/// Returns the lowest price in the family of `model`, or else of any Anthropic model. A higher estimate could stop a
/// task that is within its limit, which `claude` enforces itself. With none, concurrent agents could each spend the
/// run's entire budget.
fn find_lowest_price<'a>(prices: &'a PriceTable, model: &str) -> Option<&'a Price> {
    let find_in_family = |family: &str| {
        let matching = prices.iter().filter(|(name, _)| name.starts_with("anthropic/") && name.contains(family));
        matching.map(|(_, price)| price).min_by_key(|price| price.output)
    };
    ["haiku", "sonnet", "opus", ""].into_iter().filter(|family| model.contains(family)).find_map(find_in_family)
}

/// Without a cache price, a read would be estimated at ten times what Anthropic charges.
fn add_default_cache_price(price: &Price) -> Price {
    Price { cache_read: price.cache_read.or(Some(price.input / Decimal::TEN)), ..*price }
}

pub(super) struct UsageTracker<'a> {
    prices: &'a PriceTable,
    /// The highest counts that were reported for each turn id, and the price of the turn's model.
    turns: HashMap<String, ([u64; 4], Option<Price>)>,
    pub(super) total: Usage,
}

impl<'a> UsageTracker<'a> {
    pub(super) fn new(prices: &'a PriceTable) -> Self {
        Self { prices, turns: HashMap::new(), total: Usage::default() }
    }

    pub(super) fn count_turns(&self) -> usize {
        self.turns.len()
    }

    pub(super) fn record_turn(&mut self, turn_id: &str, model: &str, usage: &Value) {
        let (counts, price) = self.turns.entry(turn_id.to_owned()).or_insert_with(|| {
            let exact_price = find_model_price(self.prices, &format!("anthropic/{model}"));
            self.total.dollars_unmetered |= exact_price.is_none();
            ([0; 4], exact_price.or_else(|| find_lowest_price(self.prices, model)).map(add_default_cache_price))
        });
        let before = convert_counts(*counts, price.as_ref());
        let reported = read_counts(usage, USAGE_KEYS);
        *counts = std::array::from_fn(|index| counts[index].max(reported[index]));
        let after = convert_counts(*counts, price.as_ref());
        self.total += Usage {
            tokens_in: after.tokens_in - before.tokens_in,
            tokens_out: after.tokens_out - before.tokens_out,
            dollars: after.dollars - before.dollars,
            ..after
        };
    }

    pub(super) fn record_result(&mut self, result: &Value) {
        // `modelUsage` covers the entire session. `usage` omits sub-agents, and the turns of earlier results.
        let by_model = get_value_at(result, &["modelUsage"]).as_object().into_iter().flat_map(|models| models.iter());
        let by_model = by_model
            .fold(Usage::default(), |sum, (_, usage)| sum + convert_counts(read_counts(usage, MODEL_USAGE_KEYS), None));
        let main_agent = convert_counts(read_counts(get_value_at(result, &["usage"]), USAGE_KEYS), None);
        let tokens = [by_model, main_agent].into_iter().find(|usage| usage.total_tokens() > 0).unwrap_or(self.total);
        // A result that has neither tokens nor a cost, as after an internal error, says nothing of the earlier turns.
        let has_counts = by_model.total_tokens() + main_agent.total_tokens() > 0;
        let cost = to_decimal(get_value_at(result, &["total_cost_usd"])).filter(|cost| has_counts || !cost.is_zero());
        self.total = match cost {
            Some(dollars) => Usage { dollars: dollars.round_dp(10).normalize(), dollars_unmetered: false, ..tokens },
            None => Usage {
                dollars: self.total.dollars,
                dollars_unmetered: self.total.dollars_unmetered || self.total.total_tokens() < tokens.total_tokens(),
                ..tokens
            },
        };
    }
}
