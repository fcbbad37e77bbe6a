//! Creates packages from `templates/`. Each template passes lint and its fixture, and needs no API key or network.

use std::path::Path;

use crate::{
    atomic_write::{FileTree, StagedDirectory, create_regular_asset},
    error::{PackageError, Result},
    readme,
    specifier::is_package_name,
};

pub struct PackageTemplate {
    pub name: &'static str,
    yaml: &'static str,
    typescript: &'static str,
    fixture: &'static str,
}

macro_rules! include_templates {
    ($($name:literal),*) => {
        &[$(PackageTemplate {
            name: $name,
            yaml: include_str!(concat!("../templates/", $name, "/flow.yaml")),
            typescript: include_str!(concat!("../templates/", $name, "/flow.ts")),
            fixture: include_str!(concat!("../templates/", $name, "/basic.json")),
        }),*]
    };
}

pub const TEMPLATES: &[PackageTemplate] = include_templates!["blank", "linear", "fan-out", "loop", "approval"];

/// The flow name in the templates. It is a valid name, so that the templates compile unmodified.
const NAME_PLACEHOLDER: &str = "template-name";

impl PackageTemplate {
    /// Creates a package in `directory`, which must be absent or empty, and returns the paths of the created files. The
    /// package is named after `directory`.
    pub fn create_package(&self, directory: &Path, in_typescript: bool) -> Result<Vec<String>> {
        let name = directory.file_name().unwrap_or_default().to_string_lossy();
        if name.is_empty() {
            let error = PackageError::new(format!(
                "`weir new` creates a directory, but `{}` already exists",
                directory.display()
            ));
            return Err(error.with_help(
                "pass a name, as in `weir new my-flow`; `weir lint` reports what an existing directory lacks",
            ));
        }
        // Stricter than a flow name, so that the name is also valid for npm and is an unquoted string in YAML.
        let is_plain = name.starts_with(|first: char| first.is_ascii_lowercase())
            && name.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit() || b"-_".contains(&byte))
            && !["true", "false", "null"].contains(&&*name);
        if !is_plain || !is_package_name(&name) {
            let error = PackageError::new(format!("`{name}` is not a valid package name"));
            return Err(
                error.with_help("start with a lowercase letter, followed by letters, digits and `-`, as in `my-flow`")
            );
        }
        if directory.exists() && directory.read_dir().map_or(true, |mut entries| entries.next().is_some()) {
            return Err(
                PackageError::new(format!("`{}` already exists", directory.display())).with_help("choose another name")
            );
        }
        let (entry, source) = if in_typescript { ("flow.ts", self.typescript) } else { ("flow.yaml", self.yaml) };
        let description = self.yaml.lines().find_map(|line| line.strip_prefix("description: ")).unwrap_or_default();
        let fixture: serde_json::Value = serde_json::from_str(self.fixture).unwrap_or_default();
        let output = format!("{:#}", fixture["output"]);
        let substitutions = [
            ("name", &*name),
            ("description", description),
            ("entry", entry),
            ("template", self.name),
            ("output", &output),
        ];
        let render_template = |text: &str| {
            substitutions
                .iter()
                .fold(text.to_owned(), |text, (key, value)| text.replace(&format!("{{{{{key}}}}}"), value))
        };
        let mut files = vec![
            (entry, source.replace(NAME_PLACEHOLDER, &name)),
            ("package.json", render_template(include_str!("../templates/package.json.in"))),
            (readme::README_FILE_NAME, render_template(include_str!("../templates/README.md.in"))),
            ("test/fixtures/basic.json", self.fixture.into()),
        ];
        if in_typescript {
            files.push(("weir.d.ts", weir_js::TYPE_DECLARATIONS.into()));
            files.push(("tsconfig.json", include_str!("../templates/tsconfig.json.in").into()));
        }
        let tree: FileTree = files.into_iter().map(|(path, text)| (path.into(), create_regular_asset(text))).collect();
        StagedDirectory::new(&tree, directory)?.commit()?;
        Ok(tree.into_keys().collect())
    }
}
