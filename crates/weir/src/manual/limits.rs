//! The tables of limits, one for each `limits.rs`.

use weir_spec::{
    duration,
    limits::{Limit, Unit},
};

use super::{markdown::render_table, repository_root};

/// Returns the name of each module that has a `limits.rs`, such as `weir-server` or `weir-server/ui`.
pub(super) fn find_limit_modules() -> Vec<String> {
    let crates = repository_root().join("crates");
    let mut modules = Vec::new();
    for entry in walkdir::WalkDir::new(&crates) {
        let path = entry.unwrap().into_path();
        let path = path.strip_prefix(&crates).unwrap().to_str().unwrap();
        // The binary declares no limits: its only `limits.rs` is this file.
        if path.starts_with("weir-")
            && path.contains("/src/")
            && let Some(directory) = path.strip_suffix("/limits.rs")
        {
            modules.push(directory.replace("/src", ""));
        }
    }
    modules
}

/// Returns `None` if `module` is not in this build.
pub(super) fn render_limits(module: &str) -> Option<String> {
    let limits = match module {
        "weir-compiler" => weir_compiler::limits::list_limits(),
        "weir-graph" => weir_graph::limits::list_limits(),
        "weir-js" => weir_js::limits::list_limits(),
        "weir-machine" => weir_machine::limits::list_limits(),
        "weir-package" => weir_package::limits::list_limits(),
        "weir-server" => weir_server::limits::list_limits(),
        "weir-server/ui" => weir_server::ui::limits::list_limits(),
        "weir-spec" => weir_spec::limits::list_limits(),
        "weir-sqlite" => weir_sqlite::limits::list_limits(),
        #[cfg(feature = "temporal")]
        "weir-temporal" => weir_temporal::limits::list_limits(),
        #[cfg(not(feature = "temporal"))]
        "weir-temporal" => return None,
        "weir-tools" => weir_tools::limits::list_limits(),
        _ => panic!("`render_limits` has no arm for `{module}`"),
    };
    let rows = limits.iter().map(|limit| {
        assert!(!limit.description.is_empty(), "a limit of {module} has no description");
        [limit.description.into(), format_value(limit)]
    });
    Some(render_table(["Limit", "Value"], rows))
}

fn format_value(limit: &Limit) -> String {
    const BYTE_UNITS: [(&str, u64); 4] = [("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10), ("bytes", 1)];
    match limit.unit {
        Unit::Count => format_with_commas(limit.value),
        Unit::Milliseconds => duration::format_exact(limit.value),
        Unit::Bytes => {
            let (name, size) = BYTE_UNITS.into_iter().find(|(_, size)| limit.value.is_multiple_of(*size)).unwrap();
            format!("{} {name}", format_with_commas(limit.value / size))
        }
    }
}

fn format_with_commas(number: u64) -> String {
    Vec::from_iter(number.to_string().as_bytes().rchunks(3).rev().map(String::from_utf8_lossy)).join(",")
}
