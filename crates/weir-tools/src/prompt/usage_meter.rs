//! Records the usage of a request at each stage, so that an attempt that fails or is dropped is still charged.

use weir_spec::budget::{Price, TokenCounts, Usage};

use super::provider::Completion;

pub(super) struct UsageMeter<'a> {
    pub usage: &'a mut Usage,
    pub price: Option<&'a Price>,
    pub max_input_tokens: u64,
    pub has_budget: bool,
}

impl UsageMeter<'_> {
    /// Records a request that the provider did not receive, or rejected.
    pub(super) fn record_unbilled(&mut self) {
        *self.usage = Usage::default();
    }

    /// Records a request that has no response yet. Only a budget assumes that the provider has received it.
    pub(super) fn record_sent(&mut self, max_output_tokens: u64) {
        if self.has_budget {
            self.record_progress(&Completion::default(), max_output_tokens);
        }
    }

    /// Records the usage that applies if no more of `completion` arrives. Reasoning may be hidden, and generation may
    /// continue after a disconnection, so a budget is charged `max_output_tokens`.
    pub(super) fn record_progress(&mut self, completion: &Completion, max_output_tokens: u64) {
        let mut counts = self.estimate_token_counts(completion, max_output_tokens);
        if self.has_budget {
            counts.output = counts.output.max(max_output_tokens);
        }
        *self.usage = Usage::from_token_counts(counts, self.price);
    }

    /// Records a `completion` that the provider has stopped generating.
    pub(super) fn record_final(&mut self, completion: &Completion, max_output_tokens: u64) {
        let counts = match completion.token_counts {
            Some(counts) if completion.stop_reason.is_some() => counts,
            None if completion.stop_reason.is_none() && completion.count_generated_bytes() == 0 => {
                TokenCounts::default()
            }
            _ => self.estimate_token_counts(completion, max_output_tokens),
        };
        *self.usage = Usage::from_token_counts(counts, self.price);
    }

    /// Counts one token for each byte that the provider's own counts do not cover.
    fn estimate_token_counts(&self, completion: &Completion, max_output_tokens: u64) -> TokenCounts {
        let estimated_counts = TokenCounts { uncached_input: self.max_input_tokens, ..TokenCounts::default() };
        let counts = completion.token_counts.unwrap_or(estimated_counts);
        let received_tokens = max_output_tokens.min(completion.count_generated_bytes() as u64);
        TokenCounts { output: counts.output.max(received_tokens), ..counts }
    }
}
