//! Parses a flow's inputs from the arguments after `weir run FLOW`.

use std::io::Read;

use weir_compiler::types::{SchemaUsage, Type};
use weir_spec::{Text, Value, flowspec::InputSpec, limits, schema::InputValidator};

use crate::error::{CliError, Result};

#[derive(Default)]
pub(crate) struct ParsedArguments {
    named_inputs: Vec<(Text, Value)>,
    positional_values: Vec<String>,
    /// The arguments that are options of Weir rather than inputs of the flow.
    pub(crate) cli_options: Vec<String>,
}

/// Relay flags that request Weir's default behavior.
const IGNORED_RELAY_FLAGS: [&str; 2] = ["no-worktree", "fresh"];
const SUPPORTED_PROVIDER: &str = "claude-cli";

/// Returns the type of `input`. If `coerce` or `catch` has widened its schema to any value, returns the declared type.
fn get_input_type(input: &InputSpec) -> Type {
    let declared_schema = match input.schema.get("anyOf").and_then(Value::as_list) {
        Some([declared_schema, alternative]) if *alternative == Value::empty_object() => declared_schema,
        _ => &input.schema,
    };
    Type::from_schema(declared_schema, SchemaUsage::Read)
}

/// Whether `input` is a list or an object, whose value is written as JSON on the command line.
pub(crate) fn is_collection(input: &InputSpec) -> bool {
    matches!(get_input_type(input).without_null(), Type::List(_) | Type::Object(_))
}

fn parse_boolean(argument: &str) -> Option<bool> {
    match argument {
        "true" | "1" => Some(true),
        "false" | "0" => Some(false),
        _ => None,
    }
}

/// Parses `argument` as a string if `input` accepts that string, and otherwise as JSON. Invalid JSON remains a string,
/// which input validation then rejects.
fn parse_input_value(input: &InputSpec, argument: &str) -> Value {
    let input_type = get_input_type(input);
    let is_untyped = input_type == Type::Any || input_type.has_untyped_object();
    if !is_untyped && Type::Literal(argument.into()).is_assignable_to(&input_type) {
        return argument.into();
    }
    let boolean = parse_boolean(argument)
        .filter(|_| Type::Bool.is_assignable_to(&input_type) && !Type::Number.is_assignable_to(&input_type));
    boolean.map(Value::from).or_else(|| Value::parse(argument).ok()).unwrap_or_else(|| argument.into())
}

impl ParsedArguments {
    /// Splits `arguments` into inputs and CLI options. An input takes precedence over an option of the same name.
    ///
    /// `find_option` returns whether the named CLI option takes a value, or `None` if there is no such option.
    pub(crate) fn parse(
        arguments: &[String],
        inputs: &InputValidator,
        find_option: impl Fn(&str) -> Option<bool>,
    ) -> Result<Self> {
        let mut parsed = Self::default();
        let mut arguments = arguments.iter().peekable();
        while let Some(argument) = arguments.next() {
            let Some(flag) = argument.strip_prefix("--").or((argument == "-h").then_some("help")) else {
                parsed.positional_values.push(argument.clone());
                continue;
            };
            if flag.is_empty() {
                parsed.positional_values.extend(arguments.by_ref().cloned());
                break;
            }
            let (name, inline_value) = flag.split_once('=').map_or((flag, None), |(name, value)| (name, Some(value)));
            let find_input = |input_name: &str| inputs.iter().find(|input| *input.name == *input_name);
            let input = match (find_input(name).or_else(|| find_input(&name.replace('-', "_"))), find_option(name)) {
                (Some(input), _) => input,
                (None, Some(takes_value)) => {
                    parsed.cli_options.push(format!("--{flag}"));
                    parsed.cli_options.extend(arguments.next_if(|_| takes_value && inline_value.is_none()).cloned());
                    continue;
                }
                (None, None) if IGNORED_RELAY_FLAGS.contains(&flag) => continue,
                (None, None) if name == "provider" => {
                    if inline_value.or_else(|| arguments.next().map(String::as_str)) == Some(SUPPORTED_PROVIDER) {
                        continue;
                    }
                    return Err(CliError::usage(format!("`--provider` can only be `{SUPPORTED_PROVIDER}`")));
                }
                (None, None) => return Err(CliError::usage(inputs.build_unknown_input_violation(name))),
            };
            let input_type = get_input_type(input);
            let is_switch = input_type.is_assignable_to(&Type::Bool.union_with(Type::Null)) && input_type != Type::Any;
            let raw_value = inline_value.or_else(|| {
                arguments
                    .next_if(|next| if is_switch { parse_boolean(next).is_some() } else { !next.starts_with("--") })
                    .map(String::as_str)
            });
            let value = raw_value
                .map(|argument| parse_input_value(input, argument))
                .or(Type::Bool.is_assignable_to(&input_type).then_some(true.into()));
            let value = value.ok_or_else(|| {
                CliError::usage(format!("`--{name}` needs a value"))
                    .with_help(format!("if the value starts with `--`, write `--{name}=VALUE`"))
            })?;
            parsed.named_inputs.push((input.name.clone(), value));
        }
        Ok(parsed)
    }

    /// Builds the input object: named values override `base` (from `--input`), and positional values fill unset inputs.
    pub(crate) fn into_input(self, base: Option<&str>, inputs: &InputValidator) -> Result<Value> {
        let base =
            base.map(|base| read_json_argument("--input", base)).transpose()?.unwrap_or_else(Value::empty_object);
        let base = base.as_object().ok_or_else(|| {
            CliError::usage(format!("`--input` must be a JSON object, but it is {}", base.describe_type()))
        })?;
        let mut values: Vec<_> =
            base.iter().map(|(name, value)| (name.clone(), value.clone())).chain(self.named_inputs).collect();
        let mut unset_inputs: Vec<&InputSpec> =
            inputs.iter().filter(|input| !input.secret && values.iter().all(|(name, _)| *name != input.name)).collect();
        // Optional inputs receive only the positional values in excess of the required inputs.
        let mut surplus_count = self
            .positional_values
            .len()
            .saturating_sub(unset_inputs.iter().filter(|input| input.is_required()).count());
        unset_inputs.retain(|input| {
            let takes_surplus = !input.is_required() && surplus_count > 0;
            surplus_count -= usize::from(takes_surplus);
            input.is_required() || takes_surplus
        });
        if let Some(extra) = self.positional_values.get(unset_inputs.len()) {
            return Err(CliError::usage(format!("unexpected argument `{extra}`: the flow has no unset input"))
                .with_help("quote a value that contains spaces"));
        }
        values.extend(
            unset_inputs
                .into_iter()
                .zip(&self.positional_values)
                .map(|(input, argument)| (input.name.clone(), parse_input_value(input, argument))),
        );
        Ok(base.rebuild_with(values).into())
    }
}

/// Parses `argument`, the value of `option`: inline JSON, `@FILE`, or `@-` for standard input.
pub(crate) fn read_json_argument(option: &str, argument: &str) -> Result<Value> {
    let Some(path) = argument.strip_prefix('@') else {
        return Value::parse(argument)
            .map_err(|error| build_invalid_json_error(&format!("`{option}`"), argument, &error));
    };
    let text = read_text_file(path)?;
    // An editor that treats the file as YAML may add document markers. The leading marker is replaced with spaces, to
    // preserve line and column numbers.
    let text = text.trim_end().trim_end_matches("...").trim_end_matches("---");
    let text = if text.trim_start().starts_with("---") {
        text.replacen("---", "   ", 1).into()
    } else {
        std::borrow::Cow::from(text)
    };
    Value::parse(&text).map_err(|error| build_invalid_json_error(&format!("`{path}`"), &text, &error))
}

/// Reads the file at `path`, or standard input if `path` is `-`.
pub(crate) fn read_text_file(path: &str) -> Result<String> {
    let to_read_error = |error| CliError::usage(format!("`{path}` cannot be read: {error}"));
    let source: Box<dyn Read> = if path == "-" {
        Box::new(std::io::stdin())
    } else {
        Box::new(std::fs::File::open(path).map_err(to_read_error)?)
    };
    let mut bytes = Vec::new();
    if source.take(limits::MAX_VALUE_BYTES as u64 + 1).read_to_end(&mut bytes).map_err(to_read_error)?
        > limits::MAX_VALUE_BYTES
    {
        return Err(CliError::usage(format!("`{path}` is larger than {} MiB", limits::MAX_VALUE_BYTES >> 20)));
    }
    let (text, _, false) = encoding_rs::UTF_8.decode(&bytes) else {
        return Err(CliError::usage(format!("`{path}` is not UTF-8 text")).with_help("save it as UTF-8"));
    };
    Ok(text.into_owned())
}

fn build_invalid_json_error(source_name: &str, text: &str, error: &serde_json::Error) -> CliError {
    let line = text.lines().nth(error.line().saturating_sub(1)).unwrap_or_default();
    let error = CliError::usage(format!("{source_name} is not JSON: {error}"));
    if line.contains(['“', '”', '‘', '’']) {
        error.with_help("that line contains a curly quote; use straight quotes")
    } else {
        error
    }
}

/// Formats the list of `inputs` for `weir run FLOW --help`.
pub(crate) fn format_input_help(inputs: &InputValidator) -> String {
    let format_input = |input: &InputSpec| {
        let (label, requirement) = match (input.secret, input.default_value()) {
            (true, _) => (format!("${}", input.to_secret_name()), "a secret, read from the environment".into()),
            (_, Some(default)) => (format!("--{}", input.name), format!("default {default}")),
            _ => (format!("--{}", input.name), if input.optional { "optional" } else { "required" }.to_owned()),
        };
        let description = input
            .schema
            .get("description")
            .and_then(Value::as_str)
            .map(|text| format!("\n      {text}"))
            .unwrap_or_default();
        format!("  {label} <{}>  ({requirement}){description}\n", get_input_type(input))
    };
    inputs.iter().map(format_input).collect()
}
