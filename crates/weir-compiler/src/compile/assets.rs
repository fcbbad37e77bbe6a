//! Collects the files that a flow's bundle must contain.

use std::collections::BTreeMap;

use weir_spec::{
    bundle::{Asset, is_portable_path},
    expr::{Expr, ExprKind, RootVariable, Span},
};

use super::Compiler;
use crate::{
    DiagnosticCode, UnlocatedDiagnostic, ast,
    path_text::{is_path_delimiter, list_paths_with_delimiters},
    workspace::FlowLocation,
};

impl Compiler<'_> {
    pub(super) fn collect_assets(
        &mut self,
        location: &FlowLocation,
        flow: &ast::FlowAst,
        steps: &[ast::StepAst],
    ) -> Result<BTreeMap<String, Asset>, UnlocatedDiagnostic> {
        let mut assets = self.workspace.load_package_assets(location)?;
        let mut references: BTreeMap<PathCandidates, Option<Span>> =
            flow.files.iter().map(|glob| (vec![glob.text.trim_start_matches("./").into()], Some(glob.span))).collect();
        for step in steps {
            step.with.walk(&mut |node| collect_referenced_files(node, &mut references));
        }
        for (candidates, span) in references {
            let pattern = &candidates[0];
            let mut matches = self.load_pattern(location, pattern);
            let load_if_found = |longer_pattern: &String| {
                self.load_pattern(location, longer_pattern).ok().filter(|matches| !matches.is_empty())
            };
            if let Some(longer_matches) = candidates[1..].iter().rev().find_map(load_if_found) {
                matches = Ok(matches.unwrap_or_default().into_iter().chain(longer_matches).collect());
            }
            match (matches, span) {
                (Ok(matches), Some(span)) if matches.is_empty() => {
                    let message = format!("no file that can be bundled matches `{pattern}`");
                    self.diagnostics.report_error(DiagnosticCode::UnknownReference, span, message);
                }
                (Ok(matches), _) => assets.extend(matches),
                (Err(diagnostic), Some(span)) => {
                    self.diagnostics.add_diagnostic(span, diagnostic);
                }
                (Err(_), None) => {}
            }
        }
        Ok(assets)
    }

    fn load_pattern(
        &mut self,
        location: &FlowLocation,
        pattern: &str,
    ) -> Result<BTreeMap<String, Asset>, UnlocatedDiagnostic> {
        let trimmed_pattern = pattern.trim_end_matches('/');
        if !is_portable_path(trimmed_pattern) {
            let message = format!("`{pattern}` is not a path inside the flow's directory");
            return Err(UnlocatedDiagnostic::new(DiagnosticCode::UnknownReference, message));
        }
        self.workspace.load_matching_assets(location, trimmed_pattern)
    }
}

/// The patterns that one reference may mean, shortest first. It is never empty.
type PathCandidates = Vec<String>;

/// Adds the paths that `node` references to `references`. `${{ flow.dir }}/path` must exist, so it is added with a span
/// for the error. `$RELAY_FLOW_DIR/path` in a script is only a heuristic match, so it is added without a span.
fn collect_referenced_files(node: &Expr, references: &mut BTreeMap<PathCandidates, Option<Span>>) {
    let extract_candidates = |text: &str, is_prefix: bool| {
        let text = text.trim_start_matches(['}', '"']).strip_prefix('/')?;
        let path = text.split(is_path_delimiter).next().filter(|path| !path.is_empty())?;
        // If another expression follows, the literal is only a directory or a file name prefix.
        let wildcard = if is_prefix && !text.contains(char::is_whitespace) { "*" } else { "" };
        let longer_paths = list_paths_with_delimiters(text).map(|longer_path| {
            let wildcard = if is_prefix && longer_path.len() == text.len() { "*" } else { "" };
            longer_path.replace("\\ ", " ") + wildcard
        });
        Some([format!("{path}{wildcard}")].into_iter().chain(longer_paths).collect::<PathCandidates>())
    };
    if let Some(text) = node.as_str() {
        for candidates in text.split("RELAY_FLOW_DIR").skip(1).filter_map(|text| extract_candidates(text, false)) {
            references.entry(candidates).or_default();
        }
    }
    let ExprKind::Interpolation(parts) = &node.kind else { return };
    for (index, pair) in parts.windows(2).enumerate() {
        if matches!(&pair[0].kind, ExprKind::Field(root, _) if root.kind == ExprKind::Root(RootVariable::Flow))
            && let Some(text) = pair[1].as_str()
            && let Some(candidates) = extract_candidates(text, index + 2 < parts.len())
        {
            references.insert(candidates, Some(node.span));
        }
    }
}
