//! Enforces a run's budget across parallel steps, retries and restarts.

use rust_decimal::{Decimal, prelude::ToPrimitive};
use serde::{Deserialize, Serialize};
use weir_spec::{
    Failure, FailureCode, Value,
    budget::{
        Budget, DEFAULT_MAX_OUTPUT_TOKENS, LEGACY_MAX_OUTPUT_TOKENS, Usage, estimate_max_input_tokens,
        find_model_price, find_price_without_aliases,
    },
    contract::ModelUsage,
    duration,
    program::Step,
};

use crate::{config::RunConfig, journal_format::JournalFormat};

/// Not a stored format: only the simulation tests serialize it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct BudgetTracker {
    /// Includes the entire reservation of each interrupted attempt, whose actual usage is unknown.
    pub(crate) usage: Usage,
    reserved_tokens: u64,
    reserved_dollars: Decimal,
    running_count: u32,
    /// Those of `running_count` that are known to have begun.
    pub(crate) begun_count: u32,
    /// The time during which at least one attempt had begun and was running, up to `updated_at_ms`.
    pub(crate) running_time_ms: u64,
    updated_at_ms: u64,
    /// The end of the last interval that `running_time_ms` includes.
    counted_until_ms: u64,
}

/// Not a stored format: only the simulation tests serialize it.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) enum AttemptTiming {
    /// The attempt may be waiting for a worker. `initial_time_ms` is the run's running time at its `Started` entry.
    Unreported { initial_time_ms: u64 },
    /// `reported_ms` is the duration in the attempt's last `Began` entry.
    Begun { reported_ms: u64 },
}

#[derive(Default)]
pub(crate) struct BudgetReservation {
    pub(crate) reserved: Usage,
    pub(crate) max_output_tokens: Option<u64>,
    pub(crate) remaining_dollars: Option<Decimal>,
}

pub(crate) enum ReserveError {
    /// The reservation may succeed after the running attempts report their actual usage.
    Blocked,
    Exceeded(Failure),
}

fn build_budget_failure(message: String) -> Failure {
    Failure::new(FailureCode::BudgetExceeded, message)
}

impl BudgetTracker {
    /// Advances the clock to `now_ms`. `is_counted` is false if the interval may have passed while no process executed
    /// the run.
    pub(crate) fn update_running_time(&mut self, now_ms: u64, is_counted: bool) {
        if is_counted && self.begun_count > 0 {
            self.running_time_ms += now_ms.saturating_sub(self.updated_at_ms);
            self.counted_until_ms = now_ms;
        }
        self.updated_at_ms = now_ms;
    }

    pub(crate) fn select_initial_timing(&self, records_begin: bool) -> AttemptTiming {
        if records_begin {
            AttemptTiming::Unreported { initial_time_ms: self.running_time_ms }
        } else {
            AttemptTiming::Begun { reported_ms: 0 }
        }
    }

    pub(crate) fn add_reservation(&mut self, reserved: &Usage, timing: AttemptTiming) {
        self.running_count += 1;
        self.begun_count += u32::from(matches!(timing, AttemptTiming::Begun { .. }));
        self.reserved_tokens += reserved.total_tokens();
        self.reserved_dollars += reserved.dollars;
    }

    /// Counts the `elapsed_ms` for which an attempt has run, except the part that may be counted already.
    pub(crate) fn record_elapsed_time(&mut self, timing: &mut AttemptTiming, elapsed_ms: u64) {
        let (unreported_ms, min_time_ms) = match *timing {
            AttemptTiming::Unreported { initial_time_ms } => {
                self.begun_count += 1;
                (elapsed_ms, initial_time_ms.saturating_add(elapsed_ms))
            }
            AttemptTiming::Begun { reported_ms } => (elapsed_ms.saturating_sub(reported_ms), 0),
        };
        let uncounted_ms = unreported_ms.min(self.updated_at_ms.saturating_sub(self.counted_until_ms));
        self.running_time_ms = (self.running_time_ms + uncounted_ms).max(min_time_ms);
        self.counted_until_ms = self.updated_at_ms;
        *timing = AttemptTiming::Begun { reported_ms: elapsed_ms };
    }

    pub(crate) fn release_reservation(&mut self, reserved: &Usage, timing: AttemptTiming) {
        self.running_count -= 1;
        self.begun_count -= u32::from(matches!(timing, AttemptTiming::Begun { .. }));
        self.reserved_tokens -= reserved.total_tokens();
        self.reserved_dollars -= reserved.dollars;
    }

    pub(crate) fn has_running_attempts(&self) -> bool {
        self.running_count > 0
    }

    /// Returns the time at which `budget.max_time` is reached if attempts continue to run.
    pub(crate) fn compute_deadline_ms(&self, budget: &Budget) -> Option<u64> {
        budget
            .max_time
            .filter(|_| self.begun_count > 0)
            .map(|max_time_ms| self.updated_at_ms + max_time_ms.saturating_sub(self.running_time_ms))
    }

    pub(crate) fn check_time_limit(&self, budget: &Budget, now_ms: u64) -> Option<Failure> {
        let max_time_ms = budget.max_time?;
        let is_exceeded = self.running_time_ms >= max_time_ms
            || self.compute_deadline_ms(budget).is_some_and(|deadline_ms| now_ms >= deadline_ms);
        is_exceeded.then(|| {
            let max_time = duration::format_exact(max_time_ms);
            build_budget_failure(format!("the run reached its running time limit of {max_time}"))
        })
    }

    pub(crate) fn check_usage_limit(&self, budget: &Budget) -> Option<Failure> {
        let message = match (budget.max_tokens, budget.max_dollars) {
            (Some(max_tokens), _) if self.usage.total_tokens() > max_tokens => {
                format!("the run used {} tokens, which exceeds its limit of {max_tokens}", self.usage.total_tokens())
            }
            (_, Some(max_dollars)) if self.usage.dollars > max_dollars => {
                format!("the run cost ${}, which exceeds its limit of ${max_dollars}", self.usage.dollars)
            }
            _ => return None,
        };
        Some(build_budget_failure(message))
    }

    /// Computes the reservation for an attempt of `step` with `input`. A prompt reserves its maximum cost. An agent has
    /// no maximum, so it reserves nothing and is cancelled when its usage exceeds the budget.
    pub(crate) fn compute_reservation(
        &self,
        config: &RunConfig,
        step: &Step,
        input: &Value,
    ) -> Result<BudgetReservation, ReserveError> {
        let Budget { max_tokens, max_dollars, .. } = config.budget;
        let remaining_tokens =
            max_tokens.map(|max_tokens| max_tokens.saturating_sub(self.usage.total_tokens() + self.reserved_tokens));
        let remaining_dollars = max_dollars
            .map(|max_dollars| (max_dollars - self.usage.dollars - self.reserved_dollars).max(Decimal::ZERO));
        let build_reserve_error = |detail: String| {
            let amounts = [
                remaining_tokens.map(|tokens| format!("{tokens} tokens")),
                remaining_dollars.map(|dollars| format!("${}", dollars.normalize())),
            ];
            let remaining = amounts.into_iter().flatten().collect::<Vec<_>>().join(" and ");
            if self.reserved_tokens > 0 {
                ReserveError::Blocked
            } else {
                ReserveError::Exceeded(build_budget_failure(format!("the budget has {remaining} remaining, {detail}")))
            }
        };
        match step.traits().model_usage {
            _ if remaining_tokens.is_none() && remaining_dollars.is_none() => Ok(BudgetReservation::default()),
            Some(ModelUsage::Session) if remaining_tokens == Some(0) || remaining_dollars == Some(Decimal::ZERO) => {
                Err(build_reserve_error("so no agent can start".into()))
            }
            // The remainder becomes the agent's cost limit, which reservations that will be released must not reduce much.
            Some(ModelUsage::Session)
                if config.journal_format >= JournalFormat::V2
                    && remaining_dollars.is_some_and(|dollars| dollars < self.reserved_dollars) =>
            {
                Err(ReserveError::Blocked)
            }
            Some(ModelUsage::SingleRequest) => {
                let model = input.get("model").and_then(Value::as_str).unwrap_or_default();
                let price = if config.journal_format >= JournalFormat::V2 {
                    find_model_price(&config.prices, model)
                } else {
                    find_price_without_aliases(&config.prices, model)
                };
                if remaining_dollars.is_some() && price.is_none() {
                    let message = format!(
                        "the run has a cost limit, but `{model}` has no price; add one under `[prices]` in weir.toml"
                    );
                    return Err(ReserveError::Exceeded(Failure::new(FailureCode::UnpricedModel, message)));
                }
                let input_tokens = estimate_max_input_tokens(input, step.schema.as_ref().map(|schema| schema.source()));
                let price = price.map(|price| price.to_upper_bound(input_tokens));
                let count_affordable_tokens = |tokens: Option<u64>, dollars: Option<Decimal>| {
                    let priced_tokens = dollars.zip(price.as_ref()).map(|(dollars, price)| {
                        let output_dollars = dollars - price.compute_cost(input_tokens, 0);
                        if output_dollars < Decimal::ZERO {
                            return 0;
                        }
                        output_dollars
                            .checked_div(price.compute_cost(0, 1))
                            .and_then(|tokens| tokens.floor().to_u64())
                            .unwrap_or(u64::MAX)
                    });
                    tokens
                        .map(|tokens| tokens.saturating_sub(input_tokens))
                        .into_iter()
                        .chain(priced_tokens)
                        .fold(u64::MAX, u64::min)
                };
                let requested_tokens = match input.get("max_tokens").and_then(Value::as_u64) {
                    Some(max_tokens) => max_tokens,
                    None if config.journal_format < JournalFormat::V2 => LEGACY_MAX_OUTPUT_TOKENS,
                    // A lost attempt is charged its whole reservation, so half of the budget is left for its retry.
                    // Other reservations are ignored, so that the limit does not depend on which prompts are in flight.
                    None => count_affordable_tokens(
                        remaining_tokens.map(|tokens| (tokens + self.reserved_tokens) / 2),
                        remaining_dollars.map(|dollars| (dollars + self.reserved_dollars) / Decimal::TWO),
                    )
                    .clamp(LEGACY_MAX_OUTPUT_TOKENS, DEFAULT_MAX_OUTPUT_TOKENS),
                };
                let output_tokens = requested_tokens.min(count_affordable_tokens(remaining_tokens, remaining_dollars));
                if output_tokens == 0 || (output_tokens < requested_tokens && self.reserved_tokens > 0) {
                    return Err(build_reserve_error(format!("but the prompt needs up to {input_tokens} input tokens")));
                }
                Ok(BudgetReservation {
                    reserved: Usage::from_tokens(input_tokens, output_tokens, price.as_ref()),
                    max_output_tokens: Some(output_tokens),
                    remaining_dollars,
                })
            }
            _ => Ok(BudgetReservation { remaining_dollars, ..BudgetReservation::default() }),
        }
    }
}

/// Returns the change from the cumulative usage `previous` to the cumulative usage `total`. The cost decreases if an
/// agent's own report replaces a higher estimate, but not if `total` is incomplete, as that of a lost attempt is.
pub(crate) fn compute_usage_delta(total: &Usage, previous: &Usage) -> Usage {
    let is_complete = total.total_tokens() > 0 && !total.dollars_unmetered;
    let dollars = total.dollars - previous.dollars;
    Usage {
        tokens_in: total.tokens_in.saturating_sub(previous.tokens_in),
        tokens_out: total.tokens_out.saturating_sub(previous.tokens_out),
        dollars: if is_complete { dollars } else { dollars.max(Decimal::ZERO) }.normalize(),
        dollars_unmetered: total.dollars_unmetered && !previous.dollars_unmetered,
    }
}
