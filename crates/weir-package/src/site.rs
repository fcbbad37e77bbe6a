//! Renders a registry as a static website: a searchable list, and a page for each flow.
//!
//! Invariant: all package-supplied content is escaped, and the pages load no resources from other sites.

use std::{fs, path::Path};

use handlebars::Handlebars;
use serde_json::{Value as Json, json};
use weir_compiler::types::{SchemaUsage, Type};
use weir_graph::DisplayGraph;
use weir_spec::{Program, flowspec::InputSpec};

use crate::{
    error::{PackageError, Result, with_path_context},
    layout,
    metadata::EstimateRange,
    project::{McpContractProvider, ProjectWorkspace},
    readme,
    registry::{PackageRelease, Registry},
    resolver::PackageSources,
};

const PAGE_TEMPLATES: [(&str, &str); 3] = [
    ("frame", include_str!("../site/frame.hbs")),
    ("list", include_str!("../site/list.hbs")),
    ("flow", include_str!("../site/flow.hbs")),
];
const STATIC_ASSETS: [(&str, &str); 2] =
    [("catalog.css", include_str!("../site/catalog.css")), ("catalog.js", include_str!("../site/catalog.js"))];

pub struct CatalogSite<'a> {
    pub registry: &'a Registry,
    pub package_sources: &'a PackageSources,
    pub mcp_servers: &'a dyn McpContractProvider,
    /// The registry address shown in install commands. If `None`, a page shows the address from which it is served.
    pub registry_address: Option<&'a str>,
}

pub struct RenderReport {
    pub flow_count: usize,
    /// One error for each flow whose page has only the data from the registry index.
    pub page_errors: Vec<PackageError>,
}

impl CatalogSite<'_> {
    pub fn render(&self, output_directory: &Path) -> Result<RenderReport> {
        let mut handlebars = Handlebars::new();
        handlebars.set_prevent_indent(true);
        for (name, text) in PAGE_TEMPLATES {
            handlebars.register_template_string(name, text).map_err(with_path_context(Path::new(name)))?;
        }
        let index = self.registry.load_index()?;
        let write_file = |path: &str, text: &str| {
            fs::write(output_directory.join(path), text).map_err(with_path_context(&output_directory.join(path)))
        };
        let render_page = |template, path: &str, data: &Json| {
            write_file(path, &handlebars.render(template, data).map_err(with_path_context(Path::new(path)))?)
        };
        fs::create_dir_all(output_directory.join("flows")).map_err(with_path_context(output_directory))?;
        let mut cards = Vec::new();
        let mut page_errors = Vec::new();
        for release in index.iter_latest_releases() {
            let mut data = json!({
                "root": "../",
                "title": release.name,
                "card": build_card_context(release),
                "address": self.registry_address,
                "versions": index.find_versions(&release.name).iter().map(|(_, release)| &release.version).collect::<Vec<_>>(),
                "repository": release.repo_url.as_ref().filter(|url| readme::is_safe_link(url)),
                "excerpt": release.readme_excerpt,
            });
            if let Err(error) = self.add_package_details(release, &mut data) {
                page_errors.push(error);
            }
            render_page("flow", &format!("flows/{}.html", release.name), &data)?;
            cards.push(data["card"].take());
        }
        for (path, text) in STATIC_ASSETS {
            write_file(path, text)?;
        }
        let flow_count = cards.len();
        render_page("list", "index.html", &json!({"root": "", "title": "Flows", "cards": cards}))?;
        Ok(RenderReport { flow_count, page_errors })
    }

    fn add_package_details(&self, release: &PackageRelease, page: &mut Json) -> Result<()> {
        let (directory, _) = self.package_sources.cache.fetch_release(self.registry, release)?;
        page["readme"] = json!(
            layout::read_text_file(&directory.join(readme::README_FILE_NAME)).ok().map(|text| readme::to_html(&text))
        );
        let build_compile_error = || PackageError::new(format!("{} does not compile", release.format_label()));
        let compiled =
            weir_compiler::compile_flow(&mut ProjectWorkspace::new(self.package_sources, self.mcp_servers), &directory);
        let bundle = compiled.map_err(|diagnostics| build_compile_error().with_diagnostics(diagnostics))?.bundle;
        let program = Program::new(bundle).map_err(|_| build_compile_error())?;
        page["flow"] = json!({
            "inputs": program.main_flow().inputs.iter().map(build_input_context).collect::<Vec<_>>(),
            "effects": program.collect_effects(),
            "secrets": program.collect_secrets().into_keys().collect::<Vec<_>>(),
            "graph": DisplayGraph::from_program(&program).to_svg(),
            "digest": program.bundle.digest(),
        });
        Ok(())
    }
}

fn build_card_context(release: &PackageRelease) -> Json {
    json!({
        "name": release.name,
        "version": release.version,
        "display_name": Some(&release.display_name).filter(|name| **name != release.name),
        "description": release.description,
        "tags": release.tags,
        "audience": release.audience.join(", "),
        "cost": release.estimated_cost_usd.map(EstimateRange::format_dollars),
        "duration": release.estimated_duration_min.map(EstimateRange::format_minutes),
    })
}

fn build_input_context(input: &InputSpec) -> Json {
    json!({
        "name": input.name,
        "type": Type::from_schema(&input.schema, SchemaUsage::Read).to_string(),
        "default": input.default_value().map(|value| value.to_json().to_string()),
        "need": if input.secret { "secret" } else if input.is_required() { "required" } else { "optional" },
        "description": input.schema.get("description"),
    })
}
