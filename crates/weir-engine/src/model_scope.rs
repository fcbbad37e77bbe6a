//! The models that a program can call. An admission records the prices of only those.

use std::collections::BTreeSet;

use weir_spec::{
    Program, Text,
    budget::{PriceTable, find_model_price},
    contract::ModelUsage,
    expr::Expr,
};

#[derive(Default)]
pub(crate) struct ModelScope {
    models: BTreeSet<Text>,
    /// Every model that starts with one of these is in the scope.
    prefixes: BTreeSet<&'static str>,
}

impl ModelScope {
    pub(crate) fn from_program(program: &Program) -> Self {
        let mut scope = Self::default();
        for step in program.iter_steps() {
            let get_constant = |field| step.with.get(field).and_then(Expr::as_constant)?.to_text();
            match step.traits().model_usage {
                None => {}
                Some(ModelUsage::SingleRequest) => match get_constant("model") {
                    Some(model) => _ = scope.models.insert(model),
                    None => _ = scope.prefixes.insert(""),
                },
                // An agent's CLI may use any model of its provider.
                Some(ModelUsage::Session) => {
                    let cli = if step.with.get("cli").is_some() { get_constant("cli") } else { Some("claude".into()) };
                    scope.prefixes.insert(match cli.as_deref() {
                        Some("claude") => "anthropic/",
                        Some("codex") => "openai/",
                        _ => "",
                    });
                }
            }
        }
        scope
    }

    /// Returns the prices of the scope's models. Does not call `resolve_prices` if the scope is empty.
    pub(crate) fn select_prices(&self, resolve_prices: impl FnOnce() -> PriceTable) -> PriceTable {
        if self.models.is_empty() && self.prefixes.is_empty() {
            return PriceTable::new();
        }
        let prices = resolve_prices();
        let find_entry = |model: &Text| Some((model.to_string(), *find_model_price(&prices, model)?));
        let mut selected: PriceTable = self.models.iter().filter_map(find_entry).collect();
        selected.extend(
            prices.into_iter().filter(|(model, _)| self.prefixes.iter().any(|prefix| model.starts_with(prefix))),
        );
        selected
    }
}
