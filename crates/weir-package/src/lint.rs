//! The rules that a package must satisfy to be published. The codes are Relay's, plus `ENTRY_INVALID`,
//! `SCRIPT_PATH_RELATIVE`, `SCHEMA_FILE_INVALID` and `README_OUT_OF_ORDER`.

use std::{collections::BTreeSet, fs, io, path::Path};

use regex::Regex;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use weir_compiler::{CompiledFlow, Diagnostic, Workspace};
use weir_spec::{Builtin, Program};

use crate::{layout, metadata::EstimateRange, readme, specifier::parse_strict_version, typescript};

/// One violation of a lint rule. Serialized in the JSON output of `weir lint`.
#[derive(Debug, Serialize)]
pub struct LintFinding {
    pub code: &'static str,
    pub message: String,
    /// Relative to the package's directory.
    pub path: String,
}

/// A package's findings, by severity. Serialized in the JSON output of `weir lint`.
#[derive(Debug, Default, Serialize)]
pub struct LintFindings {
    pub errors: Vec<LintFinding>,
    pub warnings: Vec<LintFinding>,
}

/// README sections in their required order: the code to report if the section is missing, its accepted headings, and
/// whether a missing section is an error.
const README_SECTIONS: [(&str, &[&str], bool); 8] = [
    ("README_MISSING_WHAT_IT_DOES", &["What it does"], true),
    ("README_MISSING_SAMPLE_OUTPUT", &["Sample output"], true),
    ("README_MISSING_COST_DURATION", &["Estimated cost and duration"], true),
    ("README_MISSING_INSTALL", &["Install", "Install command"], true),
    ("README_MISSING_RUN", &["Run", "Run command"], true),
    ("README_MISSING_CONFIGURATION", &["Configuration"], false),
    ("README_MISSING_CUSTOMIZATION", &["Customization", "Customization guide"], false),
    ("README_MISSING_LICENSE", &["License"], false),
];

pub struct LintReport {
    pub findings: LintFindings,
    /// `None` if the package's flow does not compile.
    pub compiled: Option<CompiledFlow>,
}

pub fn lint_package(directory: &Path, workspace: &mut dyn Workspace) -> LintReport {
    let mut linter = PackageLinter { directory, findings: LintFindings::default() };
    linter.lint_manifest();
    let compiled = linter.lint_entry_file(workspace);
    if let Some(compiled) = &compiled {
        linter.lint_script_paths(compiled);
    }
    linter.lint_schemas();
    linter.lint_readme();
    LintReport { findings: linter.findings, compiled }
}

struct PackageLinter<'a> {
    directory: &'a Path,
    findings: LintFindings,
}

impl PackageLinter<'_> {
    fn report_error(&mut self, code: &'static str, path: &str, message: impl Into<String>) {
        self.findings.errors.push(LintFinding { code, message: message.into(), path: path.into() });
    }

    fn read_file(&mut self, path: &str, missing_code: &'static str, unreadable_code: &'static str) -> Option<String> {
        let file = self.directory.join(path);
        if fs::symlink_metadata(&file).is_err() {
            self.report_error(missing_code, path, format!("there is no `{path}`"));
            return None;
        }
        layout::read_text_file(&file)
            .map_err(|diagnostic| self.report_error(unreadable_code, path, diagnostic.message))
            .ok()
    }

    fn lint_manifest(&mut self) {
        const MANIFEST_PATH: &str = "package.json";
        let Some(text) = self.read_file(MANIFEST_PATH, "PKG_MISSING", "PKG_INVALID_JSON") else { return };
        let package = match serde_json::from_str::<serde_json::Map<_, _>>(&text) {
            Ok(fields) => Value::Object(fields),
            Err(error) => {
                return self.report_error(
                    "PKG_INVALID_JSON",
                    MANIFEST_PATH,
                    format!("`{MANIFEST_PATH}` is not a JSON object: {error}"),
                );
            }
        };
        type FieldRule = (fn(&Value) -> bool, &'static str);
        fn is_non_empty_string(value: &Value) -> bool {
            value.as_str().is_some_and(|text| !text.trim().is_empty())
        }
        let string: FieldRule = (is_non_empty_string, "a non-empty string");
        let string_list: FieldRule = (
            |value| value.as_array().is_some_and(|items| !items.is_empty() && items.iter().all(is_non_empty_string)),
            "a non-empty list of non-empty strings",
        );
        let estimate: FieldRule = (
            |value| {
                value.is_object()
                    && EstimateRange::deserialize(value).is_ok_and(|range| (0.0..=range.max).contains(&range.min))
            },
            "`{\"min\": …, \"max\": …}`, with 0 <= min <= max",
        );
        let version: FieldRule =
            (|value| value.as_str().and_then(parse_strict_version).is_some(), "a version such as \"1.0.0\"");
        let rules: [(&str, &str, FieldRule); 11] = [
            ("PKG_MISSING_NAME", "name", string),
            ("PKG_INVALID_VERSION", "version", version),
            ("PKG_NOT_ESM", "type", (|value| value == "module", "\"module\"")),
            ("PKG_MISSING_MAIN", "main", (is_non_empty_string, "the path of the entry")),
            ("PKG_MISSING_RELAY_BLOCK", "relay", (Value::is_object, "an object that describes the flow")),
            (
                "PKG_MISSING_FLOW_NAME",
                "relay.flowName",
                (|value| value.is_null() || is_non_empty_string(value), "a non-empty string, or omitted"),
            ),
            ("PKG_MISSING_DISPLAY_NAME", "relay.displayName", string),
            ("PKG_MISSING_TAGS", "relay.tags", string_list),
            ("PKG_MISSING_COST", "relay.estimatedCostUsd", estimate),
            ("PKG_MISSING_DURATION", "relay.estimatedDurationMin", estimate),
            ("PKG_MISSING_AUDIENCE", "relay.audience", string_list),
        ];
        for (code, field, (is_valid, expected)) in rules {
            let applies = !field.starts_with("relay.") || package["relay"].is_object();
            if applies && !is_valid(field.split('.').fold(&package, |parent, key| &parent[key])) {
                self.report_error(code, MANIFEST_PATH, format!("`{field}` must be {expected}"));
            }
        }
    }

    fn lint_entry_file(&mut self, workspace: &mut dyn Workspace) -> Option<CompiledFlow> {
        let exists = |entry: &&str| fs::symlink_metadata(self.directory.join(entry)).is_ok();
        let Some(entry) = layout::ENTRY_FILE_NAMES.into_iter().find(exists) else {
            self.report_error("ENTRY_MISSING", "flow.yaml", "there is no `flow.yaml`, `flow.ts` or `dist/flow.js`");
            return None;
        };
        let text = self.read_file(entry, "ENTRY_MISSING", "ENTRY_UNREADABLE")?;
        let is_script = !entry.starts_with("flow.y");
        let default_export = r"\bexport\s+default\b|\bexport\s*\{[^}]*\bdefault\b";
        if is_script && Regex::new(default_export).is_ok_and(|pattern| !pattern.is_match(&text)) {
            self.report_error(
                "ENTRY_NO_DEFAULT_EXPORT",
                entry,
                format!("`{entry}` must end with `export default defineFlow({{ … }})`"),
            );
            return None;
        }
        if is_script && text.contains("promptFile") && !self.directory.join("prompts").is_dir() {
            self.report_error(
                "PROMPTS_DIR_MISSING",
                "prompts",
                format!("`{entry}` names a `promptFile`, but there is no `prompts/`"),
            );
        }
        // An unreadable manifest would also fail compilation, and `lint_manifest` has already reported it.
        layout::read_package_json(self.directory).ok()?;
        let result = weir_compiler::compile_flow(workspace, self.directory);
        for diagnostic in result.as_ref().map_or_else(|diagnostics| diagnostics, |compiled| &compiled.warnings) {
            let Diagnostic { file, line, column, code, message, help, .. } = diagnostic;
            let help = help.as_ref().map(|help| format!("; {help}")).unwrap_or_default();
            let message = format!("{file}:{line}:{column}: {}: {message}{help}", <&str>::from(code));
            if diagnostic.is_error() {
                self.report_error("ENTRY_INVALID", entry, message);
            } else {
                self.findings.warnings.push(LintFinding { code: "ENTRY_WARNING", path: entry.into(), message });
            }
        }
        result.ok()
    }

    /// Warns about relative paths to the package's scripts. A script runs in the caller's directory, so such a path
    /// resolves only when the flow is run from the package's directory.
    fn lint_script_paths(&mut self, compiled: &CompiledFlow) {
        const SCRIPT_EXTENSIONS: [&str; 7] = [".sh", ".py", ".js", ".mjs", ".ts", ".rb", ".pl"];
        let Ok(program) = Program::new(compiled.bundle.clone()) else { return };
        let mut paths = BTreeSet::new();
        for step in program.main_flow().steps.iter().filter(|step| step.with.get("cwd").is_none()) {
            if step.builtin() == Some(Builtin::Script)
                && let Some(run) = step.with.get("run")
            {
                run.walk(&mut |argument| paths.extend(argument.as_str().map(str::to_owned)));
            }
        }
        for path in paths.into_iter().filter(|path| SCRIPT_EXTENSIONS.iter().any(|extension| path.ends_with(extension)))
        {
            if Path::new(&path).is_relative() && self.directory.join(&path).is_file() {
                let package_path = path.trim_start_matches("./");
                let message = format!(
                    "a step runs `{path}` from the caller's directory; to run the package's file, write `${{{{ flow.dir }}}}/{package_path}`"
                );
                self.findings.warnings.push(LintFinding {
                    code: "SCRIPT_PATH_RELATIVE",
                    message,
                    path: package_path.into(),
                });
            }
        }
    }

    fn lint_schemas(&mut self) {
        let entries = fs::read_dir(self.directory.join("schemas")).and_then(Iterator::collect::<io::Result<Vec<_>>>);
        let mut names: Vec<_> = match entries {
            Ok(entries) => entries.iter().map(|entry| entry.file_name().to_string_lossy().into_owned()).collect(),
            Err(error) if error.kind() == io::ErrorKind::NotFound => return,
            Err(error) => {
                return self.report_error(
                    "SCHEMAS_DIR_UNREADABLE",
                    "schemas",
                    format!("`schemas/` cannot be read: {error}"),
                );
            }
        };
        names.sort();
        for name in names.iter().filter(|name| name.ends_with(".ts") && !name.ends_with(".d.ts")) {
            let path = format!("schemas/{name}");
            match self.read_file(&path, "SCHEMA_FILE_UNREADABLE", "SCHEMA_FILE_UNREADABLE") {
                Some(text) if text.trim().is_empty() => {
                    self.report_error("SCHEMA_FILE_EMPTY", &path, "the file is empty")
                }
                Some(_) => {
                    if let Err(reason) = typescript::check_module(self.directory, &path) {
                        self.report_error("SCHEMA_FILE_INVALID", &path, reason);
                    }
                }
                None => {}
            }
        }
    }

    fn lint_readme(&mut self) {
        let Some(text) = self.read_file(readme::README_FILE_NAME, "README_MISSING", "README_UNREADABLE") else {
            return;
        };
        let headings = readme::extract_headings(&text);
        // The last section found in order, and the index after its heading.
        let mut previous = "";
        let mut start_index = 0;
        for (code, spellings, is_required) in README_SECTIONS {
            let matches_section =
                |heading: &String| spellings.iter().any(|spelling| heading.eq_ignore_ascii_case(spelling));
            let name = spellings[0];
            if let Some(offset) = headings[start_index..].iter().position(matches_section) {
                previous = name;
                start_index += offset + 1;
            } else if headings.iter().any(matches_section) {
                self.report_error(
                    "README_OUT_OF_ORDER",
                    readme::README_FILE_NAME,
                    format!("the section `{name}` must come after `{previous}`"),
                );
            } else {
                let list = if is_required { &mut self.findings.errors } else { &mut self.findings.warnings };
                list.push(LintFinding {
                    code,
                    message: format!("the README has no heading `{name}`"),
                    path: readme::README_FILE_NAME.into(),
                });
            }
        }
    }
}
