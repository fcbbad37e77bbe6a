//! `weir new`.

use std::path::PathBuf;

use clap::builder::PossibleValuesParser;
use serde_json::json;
use weir_package::scaffold::TEMPLATES;

use crate::{
    error::Result,
    terminal::{self, GREEN, OutputFormat, errln},
};

#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
enum TemplateLanguage {
    #[default]
    Yaml,
    #[value(alias = "ts")]
    Typescript,
}

/// Creates a package that passes lint and its tests, and runs without changes.
#[derive(clap::Args)]
#[command(alias = "init", after_help = "Example:\n  weir new my-flow --template fan-out --language typescript")]
pub(crate) struct NewCommand {
    /// The package's name, which is also its directory
    name: PathBuf,
    #[arg(short, long, default_value = TEMPLATES[0].name, value_parser = PossibleValuesParser::new(TEMPLATES.iter().map(|template| template.name)))]
    template: String,
    #[arg(short, long, alias = "lang", value_enum, default_value_t)]
    language: TemplateLanguage,
    /// The output format; `json` is machine-readable
    #[arg(long, value_enum, default_value_t)]
    format: OutputFormat,
}

impl NewCommand {
    pub(super) fn execute(self) -> Result {
        let template = TEMPLATES.iter().find(|template| template.name == self.template).unwrap_or(&TEMPLATES[0]);
        let files = template.create_package(&self.name, self.language == TemplateLanguage::Typescript)?;
        if self.format == OutputFormat::Json {
            return Ok(terminal::print_json(&json!({"path": self.name.to_string_lossy(), "files": files}))?);
        }
        let directory = self.name.display();
        errln!("{GREEN}created{GREEN:#} {directory}: {}", files.join(", "));
        errln!("Try `weir run {directory}` and `weir test {directory}`.");
        Ok(())
    }
}
