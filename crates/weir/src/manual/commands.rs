//! The tables of commands, options and exit codes.

use std::collections::BTreeMap;

use clap::{Arg, Command, CommandFactory};
use strum::{EnumMessage, VariantArray};

use super::markdown::{format_code, render_table};
use crate::{Cli, exit_code::ExitCode};

fn list_commands() -> Vec<Command> {
    let mut cli = Cli::command().disable_help_subcommand(true).disable_help_flag(true);
    cli.build();
    cli.get_subcommands().filter(|command| !command.is_hide_set()).cloned().collect()
}

pub(super) fn render_commands() -> String {
    let rows = list_commands().into_iter().map(|mut command| {
        let usage = command.render_usage().to_string();
        let usage = usage.trim_start_matches("Usage: ").replace(" [OPTIONS]", "");
        let mut summary = command.get_about().map(ToString::to_string).unwrap_or_default();
        assert!(!summary.is_empty(), "`{usage}` has no description");
        for alias in command.get_visible_aliases() {
            summary.push_str(&format!(" [alias: {alias}]"));
        }
        [format_code([usage]), summary]
    });
    render_table(["Command", "Description"], rows)
}

/// Returns the help of `option`, followed by its environment variable, default and possible values.
fn describe_option(option: &Arg) -> String {
    let mut parts = Vec::from_iter(option.get_help().map(ToString::to_string));
    if let Some(variable) = option.get_env() {
        parts.push(format!("[env: {}]", variable.display()));
    }
    if option.get_action().takes_values() {
        for default in option.get_default_values().iter().filter(|default| !default.is_empty()) {
            parts.push(format!("[default: {}]", default.display()));
        }
        let values = option.get_possible_values();
        let names: Vec<_> = values.iter().filter(|value| !value.is_hide_set()).map(|value| value.get_name()).collect();
        if !names.is_empty() && !option.is_hide_possible_values_set() {
            parts.push(format!("[possible values: {}]", names.join(", ")));
        }
    }
    parts.join(" ")
}

/// Renders one row for each option. Commands that declare an option identically share its row.
pub(super) fn render_options() -> String {
    let mut commands_by_option = BTreeMap::<_, Vec<_>>::new();
    for command in list_commands() {
        for option in command.get_arguments().filter(|option| !option.is_positional() && !option.is_hide_set()) {
            let short = option.get_short().map(|short| format!("-{short}, ")).unwrap_or_default();
            let key = (option.to_string(), describe_option(option), short);
            commands_by_option.entry(key).or_default().push(command.get_name().to_owned());
        }
    }
    let rows = commands_by_option.into_iter().map(|((long, description, short), commands)| {
        [format_code([short + &long]), format_code(commands), description]
    });
    render_table(["Option", "Commands", "Meaning"], rows)
}

pub(super) fn render_exit_codes() -> String {
    let rows = ExitCode::VARIANTS
        .iter()
        .map(|code| [(*code as u8).to_string(), code.get_documentation().unwrap_or_default().into()]);
    render_table(["Code", "Meaning"], rows)
}
