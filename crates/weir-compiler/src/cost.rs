//! Computes an upper bound on the model and agent cost of one run.
//!
//! Invariant: the bound never underestimates. It counts every retry, every loop iteration and both arms of each branch.
//! A cost that the flow does not bound is listed in `unbounded` instead of being estimated.

use std::collections::BTreeSet;

use rust_decimal::{Decimal, prelude::FromPrimitive};
use serde::Serialize;
use weir_graph::DisplayGraph;
use weir_spec::{
    Program, Value,
    budget::{DEFAULT_MAX_OUTPUT_TOKENS, PriceTable, estimate_max_input_tokens, find_model_price},
    contract::ModelUsage,
    program::{Flow, Step, StepTool},
};

/// An upper bound on the cost of one run. Serialized in the output of `weir inspect --format json`.
#[derive(Clone, Default, Serialize)]
pub struct CostBound {
    /// Number of model and agent calls. `calls` and `dollars` count a `foreach` of unknown length as one item.
    pub calls: u64,
    /// The total of the bounded costs.
    pub dollars: Decimal,
    /// Descriptions of the costs that `dollars` excludes.
    pub unbounded: BTreeSet<String>,
}

impl CostBound {
    pub fn from_program(program: &Program, prices: &PriceTable) -> Self {
        // `program.flows` lists each flow after its sub-flows.
        let mut costs = Vec::new();
        for flow in &program.flows {
            costs.push(Self::from_flow(program, flow, &costs, prices));
        }
        costs.pop().unwrap_or_default()
    }

    fn from_flow(program: &Program, flow: &Flow, subflow_costs: &[Self], prices: &PriceTable) -> Self {
        let graph = DisplayGraph::from_flow(program, flow);
        let mut total = Self::default();
        for (step, node_index) in flow.steps.iter().zip(&graph.node_index_by_step) {
            let id = &graph.nodes[*node_index].id;
            let mut attempt_cost = match (&step.tool, step.traits().model_usage) {
                (&StepTool::Flow(index), _) => subflow_costs[index as usize].clone(),
                (_, Some(ModelUsage::SingleRequest)) => Self::from_prompt(step, id, prices),
                (_, Some(ModelUsage::Session)) => {
                    let limit = get_constant_input(step, "max_cost")
                        .and_then(|limit| Decimal::from_f64(limit.as_number()?.as_f64()?));
                    let unbounded_reason = if limit.is_some() {
                        format!("the last turn of `{id}`")
                    } else {
                        format!("`{id}`, which has no `max_cost`")
                    };
                    Self { calls: 1, dollars: limit.unwrap_or_default(), unbounded: [unbounded_reason].into() }
                }
                (_, None) => continue,
            };
            let item_count = match &step.foreach {
                Some(list) => list.as_constant().and_then(|list| Some(list.as_list()?.len() as u64)),
                None => Some(1),
            };
            if item_count.is_none() && attempt_cost.calls > 0 {
                attempt_cost.unbounded.insert(format!("each further element of `{id}`"));
            }
            let attempt_count = item_count.unwrap_or(1).saturating_mul(u64::from(step.retry.times) + 1);
            total.calls = total.calls.saturating_add(attempt_cost.calls.saturating_mul(attempt_count));
            total.dollars =
                total.dollars.saturating_add(attempt_cost.dollars.saturating_mul(attempt_count.into())).normalize();
            total.unbounded.append(&mut attempt_cost.unbounded);
        }
        total
    }

    fn from_prompt(step: &Step, id: &str, prices: &PriceTable) -> Self {
        let mut cost = Self { calls: 1, ..Self::default() };
        let Some(price) = get_constant_input(step, "model").and_then(|model| find_model_price(prices, model.as_str()?))
        else {
            cost.unbounded.insert(format!("`{id}`, whose model has no known price"));
            return cost;
        };
        let computed_keys = ["prompt", "system", "max_tokens"]
            .into_iter()
            .filter(|key| step.with.get(key).is_some() && get_constant_input(step, key).is_none());
        cost.unbounded.extend(computed_keys.map(|key| format!("the `{key}` of `{id}`, which is computed")));
        let text =
            Value::object(["prompt", "system"].map(|key| (key, get_constant_input(step, key).unwrap_or_default())));
        let max_output_tokens = get_constant_input(step, "max_tokens")
            .and_then(|max_tokens| max_tokens.as_u64())
            .unwrap_or(DEFAULT_MAX_OUTPUT_TOKENS);
        let max_input_tokens = estimate_max_input_tokens(&text, step.schema.as_ref().map(|schema| schema.source()));
        cost.dollars = price.to_upper_bound(max_input_tokens).compute_cost(max_input_tokens, max_output_tokens);
        cost
    }
}

fn get_constant_input(step: &Step, key: &str) -> Option<Value> {
    step.with.get(key)?.as_constant()
}
