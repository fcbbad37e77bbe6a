//! `weir run`.

use clap::{Args, CommandFactory, Parser};
use rust_decimal::Decimal;
use weir_engine::{Engine, RunRequest};
use weir_spec::{Value, budget::Budget, duration, schema::SchemaViolation};

use super::block_on;
use crate::{
    arguments::{self, ParsedArguments},
    banner, config, engines,
    error::{CliError, Result},
    load::RegistryArgs,
    runs::{self, RunMonitor},
    terminal::{self, OutputFormat},
};

#[derive(Clone, Args)]
pub(crate) struct BudgetArgs {
    /// The maximum cost of models and agents, in dollars
    #[arg(long, value_name = "DOLLARS", value_parser = parse_dollars)]
    max_cost: Option<Decimal>,
    /// The maximum number of tokens that models and agents may use
    #[arg(long, value_name = "COUNT")]
    max_tokens: Option<u64>,
    /// The maximum running time, such as 10m; waiting and sleeping do not count
    #[arg(long, value_name = "TIME", value_parser = |text: &str| duration::parse_ms(text).ok_or(duration::SYNTAX_HELP))]
    max_time: Option<u64>,
}

fn parse_dollars(text: &str) -> std::result::Result<Decimal, &'static str> {
    text.trim_start_matches('$')
        .parse()
        .ok()
        .filter(|dollars| *dollars >= Decimal::ZERO)
        .ok_or("expected a non-negative amount, such as 2.50")
}

impl BudgetArgs {
    pub(crate) fn to_budget(&self) -> Budget {
        Budget { max_tokens: self.max_tokens, max_dollars: self.max_cost, max_time: self.max_time }
    }
}

#[derive(Parser)]
#[command(name = "weir run FLOW", no_binary_name = true, args_override_self = true)]
struct RunOptions {
    /// The inputs as a JSON object, or @FILE
    #[arg(long, value_name = "JSON")]
    input: Option<String>,
    /// Reuse that run's results for the idempotent steps that have not changed
    #[arg(long, value_name = "RUN")]
    reuse: Option<String>,
    #[command(flatten)]
    budget_args: BudgetArgs,
    /// `json` prints the run's report instead of its output [default: text]
    #[arg(long, value_enum)]
    format: Option<OutputFormat>,
    #[command(flatten)]
    registry_args: RegistryArgs,
}

/// Runs a flow, and prints its output as JSON.
#[derive(Args)]
#[command(
    override_usage = "weir run [OPTIONS] <FLOW> [VALUE]... [--NAME VALUE]... [OPTIONS]",
    after_help = "Examples:\n  weir run flow.yaml --since v1.2.0\n  weir run flow.yaml --help      lists that flow's inputs"
)]
pub(crate) struct RunCommand {
    #[command(flatten)]
    options: RunOptions,
    /// A flow file, a package directory or a name; then its inputs, by position or by name
    #[arg(value_name = "FLOW", required = true, trailing_var_arg = true, allow_hyphen_values = true)]
    arguments: Vec<String>,
}

impl RunCommand {
    pub(crate) fn execute(mut self) -> Result {
        let (name, flow_arguments) = self.arguments.split_first().ok_or_else(|| CliError::usage("specify a flow"))?;
        // `--registry` is parsed first, because the flow must be loaded before its inputs are known.
        if let Some(index) =
            flow_arguments.iter().position(|argument| argument == "--registry" || argument.starts_with("--registry="))
        {
            let argument_count = if flow_arguments[index].contains('=') { 1 } else { 2 };
            let _ = self.options.try_update_from(flow_arguments[index..].iter().take(argument_count));
        }
        let flow = self.options.registry_args.load_flow(name)?;
        let inputs = &flow.program.main_flow().inputs;
        let command = RunOptions::command();
        let find_option = |name: &str| {
            command
                .get_arguments()
                .find(|option| option.get_long() == Some(name))
                .map(|option| option.get_action().takes_values())
        };
        let parsed = ParsedArguments::parse(flow_arguments, inputs, |name| {
            find_option(name).or((name == "help").then_some(false))
        })?;
        if parsed.cli_options.iter().any(|option| option == "--help") {
            let description = flow.program.main_flow().description.as_deref().unwrap_or(name).trim_end();
            let inputs = Some(arguments::format_input_help(inputs))
                .filter(|lines| !lines.is_empty())
                .unwrap_or("  none\n".into());
            return Ok(terminal::write_stdout_text(&format!(
                "{description}\n\nInputs:\n{inputs}\nFor Weir's own options, see `weir run --help`.\n"
            ))?);
        }
        if !parsed.cli_options.is_empty() {
            self.options.try_update_from(&parsed.cli_options).unwrap_or_else(|error| error.exit());
        }
        let input = parsed.into_input(self.options.input.as_deref(), inputs)?;
        validate_run_input(&input, &flow.program, name)?;
        let cwd = std::env::current_dir()?
            .to_str()
            .ok_or_else(|| CliError::usage("the current directory's path is not UTF-8"))?
            .into();
        let request = RunRequest {
            budget: self.options.budget_args.to_budget(),
            ..RunRequest::new(flow.program.clone(), input, cwd)
        };
        block_on(async {
            let engine: &dyn Engine = &engines::open_embedded_engine(config::load_tool_settings()?)?;
            let monitor = RunMonitor::new(engine, self.options.format.unwrap_or_default())?;
            let admit_result = match &self.options.reuse {
                Some(id_or_prefix) => {
                    engine.admit_with_reuse(request, &runs::resolve_run_id(engine, Some(id_or_prefix)).await?).await?
                }
                None => engine.admit_run(request).await?,
            };
            banner::print_banner(&flow);
            monitor.with_source(&flow.compiled).monitor_run(admit_result.watch, 0).await
        })
    }
}

/// Validates `input` and the required secrets before any state is created, so that a typo leaves no files behind.
fn validate_run_input(input: &Value, program: &weir_spec::Program, name: &str) -> Result {
    if let Err(violations) = program.main_flow().inputs.validate_and_apply_defaults(input) {
        let error = CliError::usage(format!("the input is not valid: {}", SchemaViolation::format_list(&violations)));
        let expects_json =
            program.main_flow().inputs.iter().filter(|input| arguments::is_collection(input)).any(|input| {
                violations.iter().any(|violation| violation.rule == "type" && violation.field == *input.name)
            });
        let json_hint = if expects_json { "write a list or an object as JSON, such as '[\"a\", \"b\"]'; " } else { "" };
        return Err(error.with_help(format!("{json_hint}`weir run {name} --help` lists the flow's inputs")));
    }
    Ok(weir_engine::require_secrets(program, &<_>::default())?)
}
