//! Resolves an import specifier to a file.
//!
//! Invariant: an import resolves only within the importer's own package, or to a package under `node_modules`, so a
//! definition cannot read arbitrary files by importing them.

use std::{
    fs,
    path::{Path, PathBuf},
};

use serde_json::Value as Json;

#[derive(Clone, Debug)]
pub(super) struct ResolvedModule {
    /// `path` and `package_root` are canonical.
    pub(super) path: PathBuf,
    pub(super) package_root: PathBuf,
}

#[derive(Clone, Copy)]
pub(super) enum ImportKind {
    Import,
    Require,
}

pub(super) fn resolve_specifier(
    importer: &ResolvedModule,
    specifier: &str,
    import_kind: ImportKind,
) -> Result<ResolvedModule, String> {
    let directory = importer.path.parent().unwrap_or(&importer.package_root);
    if specifier.starts_with(['.', '/']) {
        return resolve_file_in_package(&importer.package_root, &directory.join(specifier), specifier);
    }
    let name_segment_count = if specifier.starts_with('@') { 2 } else { 1 };
    let name_end = specifier.match_indices('/').nth(name_segment_count - 1).map_or(specifier.len(), |(index, _)| index);
    let (name, subpath) = specifier.split_at(name_end);
    // A symbolic link in `node_modules`, as in an npm workspace, may have any target that is a package.
    let find_installed_package = |directory: &Path| {
        directory
            .join("node_modules")
            .join(name)
            .canonicalize()
            .ok()
            .filter(|package| package.join("package.json").is_file())
    };
    let is_valid_name = name.split('/').all(|part| !part.is_empty() && !part.starts_with('.'));
    let package = directory
        .ancestors()
        .find_map(find_installed_package)
        .filter(|_| is_valid_name)
        .ok_or_else(|| format_missing_package_error(name))?;
    let manifest = read_package_json(&package);
    let target = match &manifest["exports"] {
        Json::Null if subpath.is_empty() => {
            let module = manifest["module"].as_str().filter(|_| matches!(import_kind, ImportKind::Import));
            module.or(manifest["main"].as_str()).unwrap_or("index").to_owned()
        }
        Json::Null => format!(".{subpath}"),
        exports => resolve_package_exports(exports, &format!(".{subpath}"), import_kind)
            .ok_or_else(|| format!("the package `{name}` does not export `{specifier}`"))?,
    };
    resolve_file_in_package(&package, &package.join(target), specifier)
}

fn read_package_json(package: &Path) -> Json {
    let text = fs::read_to_string(package.join("package.json")).unwrap_or_default();
    serde_json::from_str(text.trim_start_matches('\u{feff}')).unwrap_or_default()
}

fn format_missing_package_error(name: &str) -> String {
    const NODE_BUILTIN_MODULES: [&str; 10] =
        ["child_process", "crypto", "fs", "http", "https", "net", "os", "path", "process", "url"];
    if name.starts_with("node:") || NODE_BUILTIN_MODULES.contains(&name) {
        format!(
            "`{name}` is part of Node, and a definition has no file, network or process access: use a `script` step"
        )
    } else if name == "zod" {
        "`zod` is not in node_modules: import `z` from 'weir', which requires no installation".into()
    } else {
        format!("the package `{name}` is not in node_modules: install it with `npm install {name}`")
    }
}

fn resolve_package_exports(exports: &Json, subpath: &str, import_kind: ImportKind) -> Option<String> {
    let Some(paths) = exports.as_object().filter(|paths| paths.keys().any(|key| key.starts_with('.'))) else {
        return resolve_conditional_export(exports, import_kind).filter(|_| subpath == ".").map(str::to_owned);
    };
    if let Some(target) = paths.get(subpath) {
        return resolve_conditional_export(target, import_kind).map(str::to_owned);
    }
    let matches = paths.iter().filter_map(|(pattern, target)| {
        let (prefix, suffix) = pattern.split_once('*')?;
        Some((subpath.strip_prefix(prefix)?.strip_suffix(suffix)?, target))
    });
    let (wildcard_match, target) = matches.min_by_key(|(wildcard_match, _)| wildcard_match.len())?;
    Some(resolve_conditional_export(target, import_kind)?.replace('*', wildcard_match))
}

fn resolve_conditional_export(target: &Json, import_kind: ImportKind) -> Option<&str> {
    let conditions = match import_kind {
        ImportKind::Import => ["import", "module", "default", "require"].as_slice(),
        ImportKind::Require => &["require", "default"],
    };
    match target {
        Json::Array(alternatives) => {
            alternatives.iter().find_map(|alternative| resolve_conditional_export(alternative, import_kind))
        }
        Json::Object(alternatives) => conditions
            .iter()
            .find_map(|condition| resolve_conditional_export(alternatives.get(*condition)?, import_kind)),
        other => other.as_str(),
    }
}

/// Resolves `path` to a file in `package`. TypeScript imports `./a.ts` as `./a.js`, so `a.ts` takes precedence.
fn resolve_file_in_package(package: &Path, path: &Path, specifier: &str) -> Result<ResolvedModule, String> {
    let requested_path = path.to_string_lossy();
    let sources = [(".js", ".ts"), (".mjs", ".mts")]
        .into_iter()
        .filter_map(|(compiled, source)| Some(format!("{}{source}", requested_path.strip_suffix(compiled)?)));
    let suffixed_paths =
        ["", ".ts", ".js", ".json", "/index.ts", "/index.js"].map(|suffix| format!("{requested_path}{suffix}"));
    let existing_path = sources.chain(suffixed_paths).find(|candidate| Path::new(candidate).is_file());
    let path = existing_path.and_then(|path| fs::canonicalize(path).ok());
    let path = path.ok_or_else(|| format!("there is no file `{specifier}` to import"))?;
    if !path.starts_with(package) {
        return Err(format!("`{specifier}` is outside the package: move it inside, or install it as a library"));
    }
    let is_module_extension = |extension: &str| ["ts", "mts", "js", "mjs", "cjs", "json"].contains(&extension);
    if !path.extension().and_then(|extension| extension.to_str()).is_some_and(is_module_extension) {
        return Err(format!("`{specifier}` is not code or JSON: read its text with `${{{{ file('…') }}}}` instead"));
    }
    Ok(ResolvedModule { path, package_root: package.into() })
}
