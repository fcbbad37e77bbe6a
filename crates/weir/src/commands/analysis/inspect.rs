//! `weir inspect`.

use std::fmt::Write;

use rust_decimal::RoundingStrategy;
use serde_json::json;
use weir_compiler::cost::CostBound;
use weir_graph::{DisplayGraph, DisplayNode};

use crate::{
    arguments, config,
    error::Result,
    load::{self, LoadedFlow, RegistryArgs},
    terminal::{self, format_count},
};

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum InspectFormat {
    #[default]
    Text,
    Json,
    Mermaid,
    Svg,
}

/// Shows a flow's steps, types, effects and worst-case cost, without running it.
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  weir inspect flow.yaml\n  weir inspect flow.yaml --format svg > flow.svg")]
pub(crate) struct InspectCommand {
    /// A flow file, a package directory, a bundle or a name
    flow: String,
    #[arg(long, value_enum, default_value_t)]
    format: InspectFormat,
    #[command(flatten)]
    registry_args: RegistryArgs,
}

impl InspectCommand {
    pub(super) fn execute(self) -> Result {
        let flow = self.registry_args.load_flow_read_only(&self.flow)?;
        let graph = DisplayGraph::from_program(&flow.program);
        let compute_cost = || {
            config::load_tool_settings()
                .map(|settings| CostBound::from_program(&flow.program, &settings.resolve_prices()))
        };
        Ok(match self.format {
            InspectFormat::Text => terminal::write_stdout_text(&render_text(&flow, &graph, &compute_cost()?)),
            InspectFormat::Json => terminal::print_json(&render_json(&flow, &graph, &compute_cost()?)),
            InspectFormat::Mermaid => terminal::write_stdout(&render_mermaid(&graph)),
            InspectFormat::Svg => terminal::write_stdout(&(graph.to_svg() + "\n")),
        }?)
    }
}

fn list_dependency_ids<'a>(graph: &'a DisplayGraph, node: &DisplayNode) -> Vec<&'a str> {
    node.dependencies.iter().map(|index| &*graph.nodes[*index].id).collect()
}

fn render_text(flow: &LoadedFlow, graph: &DisplayGraph, cost: &CostBound) -> String {
    let LoadedFlow { compiled, program, .. } = flow;
    let mut text = format!("{} {}\n", compiled.spec.name, program.metadata.version);
    if let Some(description) = &compiled.spec.description {
        let _ = writeln!(text, "{}", description.trim_end());
    }
    let inputs = arguments::format_input_help(&program.main_flow().inputs);
    if !inputs.is_empty() {
        text += &format!("\nInputs:\n{inputs}");
    }
    text += "\nSteps:\n";
    let width = graph.nodes.iter().map(|node| node.id.len()).max().unwrap_or(0);
    for node in &graph.nodes {
        let step = &program.main_flow().steps[node.step_index];
        let output_type = compiled.steps[node.step_index].output_type.to_string();
        let effects = if step.effect_profile.effects.is_empty() {
            String::new()
        } else {
            format!(" [{}]", step.effect_profile.effects.join(", "))
        };
        let _ = writeln!(text, "  {:width$}  {}{effects}", node.id, node.detail);
        let properties = [
            ("after", Some(list_dependency_ids(graph, node).join(", ")).filter(|ids| !ids.is_empty())),
            ("when", step.when.as_ref().filter(|_| !node.is_in_loop).map(ToString::to_string)),
            ("returns", Some(output_type).filter(|output_type| output_type != "{}")),
        ];
        for (name, value) in properties.iter().filter_map(|(name, value)| Some((name, value.as_ref()?))) {
            let _ = writeln!(text, "  {:width$}    {name} {value}", "");
        }
    }
    let secrets: Vec<_> = program.collect_secrets().into_keys().collect();
    let properties = [
        ("Output", Some(compiled.output_type.to_string())),
        ("Effects", Some(load::format_program_effects(program))),
        ("Secrets", Some(secrets.join(", ")).filter(|names| !names.is_empty())),
        ("Estimate", flow.format_estimates()),
        ("Worst case", Some(format_worst_case_cost(cost))),
        ("Digest", Some(compiled.spec.digest().to_string())),
    ];
    text.push('\n');
    for (name, value) in properties.iter().filter_map(|(name, value)| Some((format!("{name}:"), value.as_ref()?))) {
        let _ = writeln!(text, "{name:12}{value}");
    }
    text
}

fn format_worst_case_cost(cost: &CostBound) -> String {
    if cost.calls == 0 {
        return "no model or agent is called".into();
    }
    let dollars = cost.dollars.round_dp_with_strategy(2, RoundingStrategy::AwayFromZero);
    let mut text = format!("{}, ${dollars:.2}", format_count(cost.calls as usize, "model call"));
    for source in &cost.unbounded {
        let _ = write!(text, "\n{:12}plus {source}", "");
    }
    if cost.unbounded.is_empty() { text } else { text + &format!("\n{:12}(`weir run --max-cost` sets a limit)", "") }
}

fn render_json(flow: &LoadedFlow, graph: &DisplayGraph, cost: &CostBound) -> serde_json::Value {
    let LoadedFlow { compiled, program, .. } = flow;
    let step_to_json = |node: &DisplayNode| {
        let step = &compiled.spec.steps[node.step_index];
        let effect_profile = &program.main_flow().steps[node.step_index].effect_profile;
        json!({
            "id": node.id, "use": step.tool, "after": list_dependency_ids(graph, node), "when": step.when,
            "foreach": step.foreach, "effects": effect_profile.effects, "idempotent": effect_profile.is_idempotent,
            "output": compiled.steps[node.step_index].output_type.to_schema(),
        })
    };
    json!({
        "name": compiled.spec.name,
        "version": program.metadata.version,
        "description": compiled.spec.description,
        "spec_digest": compiled.spec.digest(),
        "flow_digest": compiled.bundle.digest(),
        "inputs": compiled.spec.inputs,
        "steps": graph.nodes.iter().map(step_to_json).collect::<Vec<_>>(),
        "output": compiled.output_type.to_schema(),
        "effects": program.collect_effects(),
        "secrets": program.collect_secrets().into_keys().collect::<Vec<_>>(),
        "package": flow.read_package_metadata(),
        "worst_case": cost,
    })
}

/// Renders `graph` as a Mermaid flowchart. Nodes are numbered, since a step id may be a Mermaid keyword such as `end`.
fn render_mermaid(graph: &DisplayGraph) -> String {
    let escape = |text: &str| -> String {
        text.chars()
            .map(|c| if c.is_alphanumeric() || " ,.:/-_".contains(c) { c.into() } else { format!("#{};", c as u32) })
            .collect()
    };
    let mut text = "flowchart TD\n".to_owned();
    for (index, node) in graph.nodes.iter().enumerate() {
        let _ = writeln!(text, "  n{index}[\"{}<br/>{}\"]", escape(&node.label), escape(&node.detail));
        for dependency_index in &node.dependencies {
            let _ = writeln!(text, "  n{dependency_index} --> n{index}");
        }
    }
    text
}
