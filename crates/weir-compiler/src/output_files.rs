//! Reports artifacts and handoffs that can overwrite each other.
//!
//! Names are compared without case, because a run's directory may be on, or copied to, a case-insensitive file system.

use std::{collections::BTreeMap, rc::Rc};

use foldhash::{HashMap, HashSet};
use weir_spec::{
    Text,
    expr::{Expr, Span},
    flowspec::{OVERSIZED_RESULT_ARTIFACT_NAME, is_valid_id},
    loop_ids::{self, LoopStepRole},
};

use crate::{
    DiagnosticCode, UnlocatedDiagnostic,
    ast::StepAst,
    graph::DependencyGraph,
    limits::{MAX_NAME_COMPARISONS, MAX_SUBFLOW_OUTPUT_FILES},
    reachability::SuccessConditions,
};

/// Stands for the item index in the name of an artifact of a sub-flow under `foreach`. No valid name contains it.
const INDEX_PLACEHOLDER: &str = "<index>";

/// The cost of one query of `SuccessConditions`, in units of `MAX_NAME_COMPARISONS`.
const CONDITION_QUERY_COST: usize = 20;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, strum::Display)]
#[strum(serialize_all = "lowercase")]
enum FileKind {
    Artifact,
    Handoff,
}

/// The artifacts and handoffs of a flow and its sub-flows.
#[derive(Clone, Default)]
pub(crate) struct OutputFileNames(Rc<[(FileKind, Text)]>);

struct FileWrite<'a> {
    kind: FileKind,
    name: Text,
    step_index: usize,
    span: Span,
    /// Whether a step of the sub-flow that `step_index` invokes writes the file.
    is_in_subflow: bool,
    /// The loop's id and the iteration number.
    iteration: Option<(&'a str, usize)>,
}

pub(crate) struct NameCollision {
    pub(crate) span: Span,
    pub(crate) diagnostic: UnlocatedDiagnostic,
    /// Set for a sub-flow's handoff, which the caller cannot rename, and which matters only if a script reads its file.
    pub(crate) is_advisory: bool,
}

pub(crate) struct OutputFileChecker<'a> {
    steps: &'a [StepAst],
    graph: &'a DependencyGraph,
    nullable_operands: &'a HashSet<*const Expr>,
    /// Computed on first use, since most flows repeat no name.
    conditions: Option<SuccessConditions<'a>>,
    remaining_comparisons: usize,
    collisions: Vec<NameCollision>,
}

impl<'a> OutputFileChecker<'a> {
    pub(crate) fn new(
        steps: &'a [StepAst],
        graph: &'a DependencyGraph,
        nullable_operands: &'a HashSet<*const Expr>,
    ) -> Self {
        let remaining_comparisons = MAX_NAME_COMPARISONS;
        Self { steps, graph, nullable_operands, conditions: None, remaining_comparisons, collisions: Vec::new() }
    }

    /// Returns the flow's file names and their collisions. `find_subflow_files` takes a step's index.
    pub(crate) fn check_names(
        mut self,
        is_main_flow: bool,
        find_subflow_files: impl Fn(usize) -> Option<&'a OutputFileNames>,
    ) -> (OutputFileNames, Vec<NameCollision>) {
        let writes = self.collect_writes(find_subflow_files);
        let mut writes_by_name: HashMap<_, Vec<&FileWrite>> = HashMap::default();
        for write in &writes {
            writes_by_name.entry((write.kind, write.name.to_ascii_lowercase())).or_default().push(write);
        }
        let mut indexed_writes: HashMap<_, Vec<&FileWrite>> = HashMap::default();
        for write in writes.iter().filter(|write| write.name.contains(INDEX_PLACEHOLDER)) {
            indexed_writes.entry(erase_indexes(&write.name)).or_default().push(write);
        }
        for write in &writes {
            let name = write.name.to_ascii_lowercase();
            let find_writes = |name: &str| writes_by_name.get(&(write.kind, name.to_owned())).into_iter().flatten();
            let earlier_writes = find_writes(&name).take_while(|other| !std::ptr::eq(**other, write));
            self.check_overwrites(write, earlier_writes.copied());
            match write.kind {
                FileKind::Artifact => {
                    let similar_writes = indexed_writes.get(&erase_indexes(&name)).into_iter().flatten();
                    self.check_overwrites(
                        write,
                        similar_writes.copied().filter(|other| is_instance(&name, &other.name)),
                    );
                    if is_main_flow && name == OVERSIZED_RESULT_ARTIFACT_NAME {
                        let message = format!(
                            "the artifact name `{}` is reserved for a result that is too large to serve",
                            write.name
                        );
                        self.report_collision(write, message, "choose another name", false);
                    }
                }
                FileKind::Handoff => {
                    let files = name.match_indices(".json/").flat_map(|(end, _)| find_writes(&name[..end]));
                    self.check_directory_conflicts(write, files.copied());
                    self.check_concurrent_items(write);
                }
            }
        }
        let names: BTreeMap<_, _> =
            writes.iter().map(|write| ((write.kind, write.name.to_ascii_lowercase()), &write.name)).collect();
        let names = names.into_iter().map(|((kind, _), name)| (kind, name.clone()));
        (OutputFileNames(names.collect()), self.collisions)
    }

    /// Returns the writes in topological order, under the names that the scheduler gives them.
    fn collect_writes(&self, find_subflow_files: impl Fn(usize) -> Option<&'a OutputFileNames>) -> Vec<FileWrite<'a>> {
        let steps = self.steps;
        let builtins = std::cell::LazyCell::new(|| {
            HashMap::from_iter(steps.iter().map(|step| (&*step.id.text, step.as_builtin())))
        });
        let mut remaining_subflow_files = MAX_SUBFLOW_OUTPUT_FILES;
        let mut writes = Vec::new();
        for step_index in self.graph.topological_order.iter().map(|step_index| *step_index as usize) {
            let step = &steps[step_index];
            let mut add_write = |kind, name, span, is_in_subflow| {
                let iteration = match loop_ids::parse_loop_step_id(&step.id.text, |id| *builtins.get(id)?) {
                    Some((loop_id, LoopStepRole::Body(iteration, _))) => Some((loop_id, iteration)),
                    _ => None,
                };
                writes.push(FileWrite { kind, name, step_index, span, is_in_subflow, iteration });
            };
            let subflow_files = find_subflow_files(step_index).map_or(&[][..], |files| &files.0);
            for (kind, name) in subflow_files.iter().take(remaining_subflow_files) {
                let name = match (kind, &step.foreach) {
                    (FileKind::Handoff, _) => name.clone(),
                    (FileKind::Artifact, None) => format!("{}.{name}", step.id.text).into(),
                    (FileKind::Artifact, Some(_)) => format!("{}.{INDEX_PLACEHOLDER}.{name}", step.id.text).into(),
                };
                // The scheduler replaces a name that is too long with a unique hash.
                if *kind == FileKind::Handoff || is_valid_id(&name.replace(INDEX_PLACEHOLDER, "0")) {
                    add_write(*kind, name, step.tool.span, true);
                }
            }
            remaining_subflow_files = remaining_subflow_files.saturating_sub(subflow_files.len());
            for name in &step.handoff {
                add_write(FileKind::Handoff, name.text.clone(), name.span, false);
            }
            if let Some(name) = &step.artifact {
                add_write(FileKind::Artifact, name.text.clone(), name.span, false);
            }
        }
        writes
    }

    /// Reports the first of `others`, which write the same file as `write`, whose content could be lost.
    fn check_overwrites<'w>(&mut self, write: &FileWrite, others: impl Iterator<Item = &'w FileWrite<'w>>) {
        let mut ancestors = None;
        for other in others {
            if !self.charge_comparisons(1) {
                return;
            }
            let differs_by_case = write.name != other.name && write.name.eq_ignore_ascii_case(&other.name);
            // A later iteration of a loop replaces an earlier iteration's file by design.
            let is_other_iteration = write
                .iteration
                .zip(other.iteration)
                .is_some_and(|(left, right)| left.0 == right.0 && left.1 != right.1);
            let is_same_step = write.step_index == other.step_index;
            if (is_other_iteration || is_same_step) && !differs_by_case || !self.can_both_write(write, other) {
                continue;
            }
            // A handoff is a variable: a step may replace the value of a step that it depends on.
            if write.kind == FileKind::Handoff
                && !differs_by_case
                && ancestors.get_or_insert_with(|| self.collect_ancestors(write.step_index)).contains(&other.step_index)
            {
                continue;
            }
            let (step, other_step) = (self.describe_writer(write), self.describe_writer(other));
            let FileWrite { kind, name, .. } = write;
            let message = if differs_by_case {
                format!("the {kind} `{name}` of {step} differs only by case from `{}` of {other_step}", other.name)
            } else {
                format!(
                    "{other_step} and {step} can both write the {kind} `{name}`, so one of the values would be lost"
                )
            };
            let help = match kind {
                _ if differs_by_case => "rename one of them",
                FileKind::Artifact => "rename one of them, or put the steps in different arms of a `branch`",
                FileKind::Handoff => "rename one of them, or order the steps with `needs`",
            };
            let is_advisory = *kind == FileKind::Handoff && (write.is_in_subflow || other.is_in_subflow);
            return self.report_collision(write, message, help, is_advisory);
        }
    }

    /// `files` are the handoffs whose file has the path of an ancestor directory of the handoff `write`.
    fn check_directory_conflicts<'w>(&mut self, write: &FileWrite, files: impl Iterator<Item = &'w FileWrite<'w>>) {
        let mut files = files.take(self.remaining_comparisons);
        if let Some(file) = files.find(|file| self.can_both_write(write, file)) {
            let message = format!(
                "the handoff `{}` needs the directory `{}.json`, which is the file of a handoff of {}",
                write.name,
                file.name,
                self.describe_writer(file)
            );
            self.report_collision(write, message, "rename one of them", write.is_in_subflow && file.is_in_subflow);
        }
    }

    fn check_concurrent_items(&mut self, write: &FileWrite) {
        let step = &self.steps[write.step_index];
        if write.is_in_subflow && step.foreach.is_some() && step.concurrency != Some(1) {
            let message = format!("concurrent items of `{}` all write the handoff `{}`", step.id.text, write.name);
            self.report_collision(write, message, "if a script reads that handoff's file, set `concurrency: 1`", true);
        }
    }

    fn can_both_write(&mut self, left: &FileWrite, right: &FileWrite) -> bool {
        let Self { steps, graph, nullable_operands, .. } = *self;
        let analyze = || SuccessConditions::analyze(steps, &graph.topological_order, nullable_operands);
        self.charge_comparisons(CONDITION_QUERY_COST)
            && self.conditions.get_or_insert_with(analyze).can_both_succeed(left.step_index, right.step_index)
    }

    /// Returns the indexes of the steps that `step_index` depends on, directly or transitively.
    fn collect_ancestors(&mut self, step_index: usize) -> HashSet<usize> {
        let mut ancestors = HashSet::default();
        let mut stack = vec![step_index];
        while let Some(step_index) = stack.pop() {
            let dependencies = self.graph.iter_dependencies(step_index).map(|dependency| dependency as usize);
            stack.extend(dependencies.filter(|dependency| ancestors.insert(*dependency)));
        }
        self.charge_comparisons(ancestors.len());
        ancestors
    }

    /// Returns false once `MAX_NAME_COMPARISONS` is exhausted.
    fn charge_comparisons(&mut self, count: usize) -> bool {
        self.remaining_comparisons = self.remaining_comparisons.saturating_sub(count);
        self.remaining_comparisons > 0
    }

    fn describe_writer(&self, write: &FileWrite) -> String {
        let prefix = if write.is_in_subflow { "the sub-flow " } else { "" };
        format!("{prefix}`{}`", self.steps[write.step_index].id.text)
    }

    fn report_collision(&mut self, write: &FileWrite, message: String, help: &str, is_advisory: bool) {
        let diagnostic = UnlocatedDiagnostic::new(DiagnosticCode::NameCollision, message).with_help(help);
        self.collisions.push(NameCollision { span: write.span, diagnostic, is_advisory });
    }
}

fn is_index(segment: &str) -> bool {
    segment.parse::<u32>().is_ok_and(|index| index.to_string() == segment)
}

/// Returns `name` in lowercase, with `INDEX_PLACEHOLDER` for each segment that could be an item index.
fn erase_indexes(name: &str) -> String {
    let segments = name.split('.').map(|segment| if is_index(segment) { INDEX_PLACEHOLDER } else { segment });
    Vec::from_iter(segments).join(".").to_ascii_lowercase()
}

/// Returns whether `name` is `pattern` with indexes for one or more of its placeholders. Both must have the same result
/// of [`erase_indexes`].
fn is_instance(name: &str, pattern: &str) -> bool {
    let matches_segment =
        |(segment, pattern): (&str, &str)| pattern == INDEX_PLACEHOLDER || segment.eq_ignore_ascii_case(pattern);
    !name.eq_ignore_ascii_case(pattern) && name.split('.').zip(pattern.split('.')).all(matches_segment)
}
