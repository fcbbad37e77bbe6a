//! Generates the manual's reference tables from the declarations that the program itself uses, and tests that docs/ is
//! up to date. Each table is between `<!-- generated: NAME -->` and `<!-- end -->`.
//!
//! This is a unit test because the command line and the settings are private to the binary.

mod commands;
mod configuration;
mod language;
mod limits;
mod markdown;

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
};

use regex::{Captures, Regex};

const BLESS_COMMAND: &str = "WEIR_BLESS=1 cargo test --workspace --all-features --bin weir manual";

fn repository_root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

/// Returns `None` for a table of a crate that is not in this build.
fn render_named_table(name: &str) -> Option<String> {
    Some(match name {
        "commands" => commands::render_commands(),
        "options" => commands::render_options(),
        "exit codes" => commands::render_exit_codes(),
        "settings" => configuration::render_settings(),
        "variables" => configuration::render_env_vars(),
        "step fields" => language::render_step_fields(),
        "functions" => language::render_functions(),
        "tools" => language::render_tools(),
        _ if let Some(tools) = name.strip_prefix("fields of ") => language::render_tool_fields(tools.split(' ')),
        _ if let Some(module) = name.strip_prefix("limits of ") => limits::render_limits(module)?,
        _ => panic!("no generator for the table `{name}`"),
    })
}

#[test]
fn generated_tables_are_up_to_date() {
    let table_pattern = Regex::new(r"<!-- generated: (.*) -->\n(?s:.*?)<!-- end -->").unwrap();
    let mut stale_pages = Vec::new();
    let mut table_names = BTreeSet::new();
    for entry in walkdir::WalkDir::new(repository_root().join("docs")) {
        let path = entry.unwrap().into_path();
        if path.extension().is_none_or(|extension| extension != "md") {
            continue;
        }
        let actual = fs::read_to_string(&path).unwrap();
        let expected = table_pattern.replace_all(&actual, |captures: &Captures| {
            let name = &captures[1];
            table_names.insert(name.to_owned());
            match render_named_table(name) {
                Some(table) => format!("<!-- generated: {name} -->\n{table}<!-- end -->"),
                None => {
                    eprintln!("skipped the table `{name}`: its crate is not in this build");
                    captures[0].to_owned()
                }
            }
        });
        if expected == actual {
            continue;
        }
        if std::env::var_os("WEIR_BLESS").is_some() {
            fs::write(&path, &*expected).unwrap();
        } else {
            stale_pages.push(path);
        }
    }
    assert!(stale_pages.is_empty(), "{stale_pages:?} are out of date; run: {BLESS_COMMAND}");

    let documented_tools: BTreeSet<_> = table_names
        .iter()
        .filter_map(|name| name.strip_prefix("fields of "))
        .flat_map(|tools| tools.split(' '))
        .collect();
    for tool in language::list_tools_with_fields() {
        assert!(documented_tools.contains(tool), "no page has `<!-- generated: fields of {tool} -->`");
    }
    for module in limits::find_limit_modules() {
        let name = format!("limits of {module}");
        assert!(table_names.contains(&name), "no page has `<!-- generated: {name} -->`");
    }
}
