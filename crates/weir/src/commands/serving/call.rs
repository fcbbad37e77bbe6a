//! `weir call`.

use std::path::PathBuf;

use clap::{CommandFactory, Parser};
use weir_server::{
    adapters,
    client::{self, Client, Run, Tool},
    limits::MAX_WAIT,
    wire::{Entry, ErrorCode, State, generate_random_token},
};
use weir_spec::{
    Value,
    flowspec::InputSpec,
    schema::{self, InputValidator, SchemaViolation},
};
use weir_suggest::find_suggestion;
use weir_tools::env_vars;

use super::tools::build_adapter_parser;
use crate::{
    arguments::ParsedArguments,
    error::{CliError, Result},
    exit_code::ExitCode,
    load::format_effects,
    terminal::{self, BOLD, OutputFormat, errln, outln},
};

#[derive(Parser)]
#[command(name = "weir call URL TOOL", no_binary_name = true, args_override_self = true)]
struct CallOptions {
    /// The inputs as a JSON object, or @FILE
    #[arg(long, value_name = "JSON")]
    input: Option<String>,
    /// The idempotency key: calls with the same key share one run [default: a random key]
    #[arg(long)]
    key: Option<String>,
    /// Trust only this certificate (PEM)
    #[arg(long, value_name = "FILE")]
    ca: Option<PathBuf>,
    /// Print the receipt as soon as the run is admitted
    #[arg(long)]
    no_wait: bool,
    /// Print the receipt as this adapter returns it [default: native]
    #[arg(long = "as", value_name = "ADAPTER", value_parser = build_adapter_parser(&["native", "mcp", "action"]))]
    adapter: Option<adapters::Format>,
    /// `json` lists tools as the catalog does [default: text]
    #[arg(long, value_enum)]
    format: Option<OutputFormat>,
}

/// Calls a tool on any Flow Tool server, and prints its receipt. The token is read from WEIR_TOKEN.
#[derive(clap::Args)]
#[command(
    override_usage = "weir call <URL> [TOOL] [VALUE]... [--NAME VALUE]... [OPTIONS]",
    after_help = "Examples:\n  weir call http://127.0.0.1:8080      lists the tools\n  weir call http://127.0.0.1:8080 release --tag v1.2.0"
)]
pub(crate) struct CallCommand {
    #[command(flatten)]
    options: CallOptions,
    /// The server's base URL
    url: String,
    /// The tool, then its inputs. Pass an input that has the same name as an option in `--input`
    #[arg(value_name = "TOOL", trailing_var_arg = true, allow_hyphen_values = true)]
    arguments: Vec<String>,
}

impl From<client::Error> for CliError {
    fn from(error: client::Error) -> Self {
        let (code, help) = match &error {
            client::Error::Usage(_) => return Self::usage(error),
            client::Error::Refused { code: ErrorCode::NotAuthorized, .. } => {
                (ExitCode::Failed, "check WEIR_TOKEN, and its grants")
            }
            client::Error::Refused { code: ErrorCode::IdempotencyConflict, .. } => {
                (ExitCode::InvalidInput, "that `--key` was used with a different input")
            }
            client::Error::Refused { code: ErrorCode::InvalidContract, .. } => {
                (ExitCode::InvalidInput, "check the constraints in the inputs' descriptions")
            }
            _ => return Self::new(ExitCode::Failed, error),
        };
        Self::new(code, error).with_help(help)
    }
}

/// Builds a validator from the input schema of `entry`, so that arguments are parsed by type as in `weir run`.
fn build_input_validator(entry: &Entry) -> InputValidator {
    let input_schema = &entry.manifest.input_schema;
    let properties =
        input_schema.get("properties").and_then(Value::as_object).into_iter().flat_map(|object| object.iter());
    let build_input_spec = |(name, schema): (&weir_spec::Text, &Value)| {
        let definitions = input_schema
            .get("$defs")
            .zip(schema.as_object())
            .map(|(definitions, property)| property.with_field("$defs", definitions.clone()).into());
        InputSpec {
            name: name.clone(),
            schema: definitions.unwrap_or_else(|| schema.clone()),
            optional: !schema::requires_property(input_schema, name),
            secret: false,
        }
    };
    let mut input_specs: Vec<_> = properties.map(build_input_spec).collect();
    // Only `required` preserves the order in which positional values are assigned to the inputs.
    let required = input_schema.get("required").and_then(Value::as_list).unwrap_or_default();
    input_specs
        .sort_by_key(|input| required.iter().position(|name| name.as_str() == Some(&input.name)).unwrap_or(usize::MAX));
    InputValidator::new(&input_specs)
}

impl CallCommand {
    /// Applies Weir's own options in `self.arguments`, and returns the remaining arguments. Some options are needed
    /// before the tool's inputs are known.
    fn extract_options(&mut self) -> Vec<String> {
        let command = CallOptions::command();
        let mut arguments = std::mem::take(&mut self.arguments).into_iter();
        let mut cli_options = Vec::new();
        let mut tool_arguments = Vec::new();
        while let Some(argument) = arguments.next() {
            let name = argument.strip_prefix("--").and_then(|flag| flag.split('=').next());
            match command.get_arguments().find(|option| option.get_long() == name) {
                Some(option) if option.get_action().takes_values() && !argument.contains('=') => {
                    cli_options.extend([argument].into_iter().chain(arguments.next()))
                }
                Some(_) => cli_options.push(argument),
                None if argument == "--" => tool_arguments.extend([argument].into_iter().chain(arguments.by_ref())),
                None => tool_arguments.push(argument),
            }
        }
        let no_wait = self.options.no_wait;
        self.options.try_update_from(cli_options).unwrap_or_else(|error| error.exit());
        self.options.no_wait |= no_wait;
        tool_arguments
    }

    fn build_client(&self) -> Result<Client> {
        let token = std::env::var(env_vars::WEIR_TOKEN).ok().filter(|token| !token.trim().is_empty());
        let token = token.ok_or_else(|| {
            CliError::usage("WEIR_TOKEN is not set").with_help("set it to a token that the server accepts")
        })?;
        let read_file = |path: &PathBuf| {
            std::fs::read(path).map_err(|error| CliError::usage(format!("{}: {error}", path.display())))
        };
        Ok(Client::new(&self.url, token.trim(), self.options.ca.as_ref().map(read_file).transpose()?.as_deref())?)
    }

    pub(super) async fn execute(mut self) -> Result {
        let arguments = self.extract_options();
        let client = self.build_client()?.with_large_results();
        let entries = match client.catalog(true).await {
            // A server that implements only v1 may reject the query parameter.
            Err(client::Error::Refused { code: ErrorCode::NotFound | ErrorCode::InvalidContract, .. }) => {
                client.catalog(false).await
            }
            entries => entries,
        }?;
        let Some((name, arguments)) = arguments.split_first() else { return self.print_tools(&entries) };
        let entry = entries.iter().find(|entry| *entry.manifest.name == **name).ok_or_else(|| {
            let hint = find_suggestion(name, entries.iter().map(|entry| &*entry.manifest.name));
            CliError::usage(format!("the server has no tool `{name}` for this token")).with_help(
                hint.map_or_else(|| "omit the name to list the tools".into(), |suggestion| suggestion.to_string()),
            )
        })?;
        let inputs = build_input_validator(entry);
        let input =
            ParsedArguments::parse(arguments, &inputs, |_| None)?.into_input(self.options.input.as_deref(), &inputs)?;
        // This validation names the invalid field. The client's own validation follows, and is the only one that covers
        // inputs that the schema does not list.
        if let Err(mut violations) = inputs.validate_and_apply_defaults(&input) {
            violations.retain(|violation| violation.rule != "additionalProperties");
            if !violations.is_empty() {
                let details = SchemaViolation::format_list(&violations);
                return Err(CliError::usage(format!("the input is not valid: {details}")));
            }
        }
        let tool = Tool::new(entry.clone()).map_err(client::Error::from)?;
        let key = self.options.key.clone().unwrap_or_else(generate_random_token);
        let run = async {
            let mut run = client.invoke(&tool, &input, &key, (!self.options.no_wait).then_some(MAX_WAIT)).await?;
            if !self.options.no_wait {
                run.settle(false).await?;
            }
            Ok(run)
        };
        let run = run.await.map_err(|error| match error {
            client::Error::Transport(_) => {
                CliError::from(error).with_help(format!("the run may have started: repeat the call with `--key {key}`"))
            }
            _ => error.into(),
        })?;
        terminal::print_json(&self.options.adapter.unwrap_or(adapters::Format::Native).reply(run.receipt()))?;
        report_outcome(&run, &key).await
    }

    fn print_tools(&self, entries: &[Entry]) -> Result {
        if self.options.format == Some(OutputFormat::Json) {
            return Ok(terminal::print_json(&entries)?);
        }
        for entry in entries {
            let effects = format_effects(&entry.effects);
            outln!(
                "{BOLD}{}{BOLD:#} ({effects})\n  {}",
                entry.manifest.name,
                terminal::indent_continuation_lines(&entry.manifest.description, 2)
            );
        }
        Ok(())
    }
}

/// Reports why `run` parked or failed. Omits the details if the server lacks the Weir-specific routes.
async fn report_outcome(run: &Run, key: &str) -> Result {
    match run.receipt().state {
        State::Parked => {
            for wait in run.waits().await.unwrap_or_default() {
                errln!("Waiting for user input: {}", wait.message);
            }
            errln!("Once it is answered, repeat the call with `--key {key}`.");
            Err(CliError::Exit(ExitCode::Parked))
        }
        state @ (State::Failed | State::Cancelled) => {
            let report: serde_json::Value =
                serde_json::from_slice(&run.artifact("report").await.unwrap_or_default()).unwrap_or_default();
            let cause = report["failure"]["message"].as_str().map(|message| format!(": {message}"));
            Err(CliError::new(ExitCode::Failed, format!("the run ended as {state}{}", cause.unwrap_or_default())))
        }
        _ => Ok(()),
    }
}
