//! Lists the source-level changes between two versions of a flow, and computes the version bump that they require.
//!
//! Invariant: a change that could break a caller is major. A change whose compatibility is undecidable is major too.

mod schema_subset;

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use serde::Serialize;
use weir_graph::DisplayGraph;
use weir_spec::{Program, Text, Value, flowspec::InputSpec};

use crate::types::{AdditionalFields, SchemaUsage, Type};

/// A semver increment. Serialized in the JSON output of `weir diff`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum VersionBump {
    None,
    /// The interface is unchanged; only the results can differ.
    Patch,
    /// The flow has a new feature that callers can use, or a new effect that they must allow.
    Minor,
    /// An existing caller may break.
    Major,
}

/// One difference between two flows. Serialized in the JSON output of `weir diff`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct FlowChange {
    pub bump: VersionBump,
    pub message: String,
}

impl fmt::Display for FlowChange {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.message)
    }
}

/// All differences between two flows. Serialized as the JSON output of `weir diff`.
#[derive(Clone, Debug, Serialize)]
pub struct FlowDiff {
    /// Sorted by `bump`, largest first.
    pub changes: Vec<FlowChange>,
    pub bump: VersionBump,
}

/// Bundled source files, which are compared through the compiled FlowSpec instead of byte by byte.
const SOURCE_FILE_NAMES: [&str; 4] = ["flow.yaml", "flow.yml", "flow.ts", "dist/flow.js"];

pub fn diff_programs(old: &Program, new: &Program) -> FlowDiff {
    let mut collector = ChangeCollector(Vec::new());
    if old.main_flow().name != new.main_flow().name {
        collector.add_change(
            VersionBump::Major,
            format!("the flow `{}` is now named `{}`", old.main_flow().name, new.main_flow().name),
        );
    }
    collector.diff_inputs(old, new);
    collector.diff_result(old, new);
    let collect_both = |collect: fn(&Program) -> BTreeSet<Text>| (collect(old), collect(new));
    collector.diff_names(
        "the artifact",
        collect_both(|program| program.iter_steps().filter_map(|step| step.artifact.clone()).collect()),
        VersionBump::Major,
        VersionBump::Minor,
    );
    collector.diff_names(
        "the handoff",
        collect_both(|program| program.iter_steps().flat_map(|step| step.handoff.clone()).collect()),
        VersionBump::Major,
        VersionBump::Minor,
    );
    collector.diff_names("the effect", collect_both(Program::collect_effects), VersionBump::Patch, VersionBump::Minor);
    collector.diff_names(
        "the required secret",
        collect_both(collect_required_secrets),
        VersionBump::Patch,
        VersionBump::Major,
    );
    let waits_for_user = |program: &Program| program.iter_steps().any(|step| step.traits().waits_for_user());
    if waits_for_user(new) && !waits_for_user(old) {
        collector.add_change(VersionBump::Minor, "the flow now waits for user input".into());
    }
    collector.diff_implementation(old, new);
    let ChangeCollector(mut changes) = collector;
    changes.sort_by_key(|change| std::cmp::Reverse(change.bump));
    FlowDiff { bump: changes.first().map_or(VersionBump::None, |change| change.bump), changes }
}

/// Derives the type of the output of `program` from the result schema in its bundle.
pub fn derive_output_type(program: &Program) -> Type {
    match Type::from_schema(&program.result_metadata.result_schema, SchemaUsage::Exact) {
        Type::Object(shape) if program.result_metadata.wraps_result => {
            shape.find_field("value").map_or(Type::Any, |field| field.ty.clone())
        }
        result_type => result_type,
    }
}

fn collect_required_secrets(program: &Program) -> BTreeSet<Text> {
    program.collect_secrets().into_iter().filter_map(|(name, is_required)| is_required.then_some(name)).collect()
}

/// The values of one key in an old and a new map.
struct EntryPair<'a, K, V> {
    key: &'a K,
    before: Option<&'a V>,
    after: Option<&'a V>,
}

/// Returns a pair for each key of `old` or `new`, in key order.
fn pair_entries<'a, K: Ord, V>(
    old: &'a BTreeMap<K, V>,
    new: &'a BTreeMap<K, V>,
) -> impl Iterator<Item = EntryPair<'a, K, V>> {
    let keys: BTreeSet<_> = old.keys().chain(new.keys()).collect();
    keys.into_iter().map(|key| EntryPair { key, before: old.get(key), after: new.get(key) })
}

struct ChangeCollector(Vec<FlowChange>);

impl ChangeCollector {
    fn add_change(&mut self, bump: VersionBump, message: String) {
        self.0.push(FlowChange { bump, message });
    }

    fn diff_names(
        &mut self,
        label: &str,
        (old, new): (BTreeSet<Text>, BTreeSet<Text>),
        removal_bump: VersionBump,
        addition_bump: VersionBump,
    ) {
        for name in old.difference(&new) {
            self.add_change(removal_bump, format!("{label} `{name}` was removed"));
        }
        for name in new.difference(&old) {
            self.add_change(addition_bump, format!("{label} `{name}` was added"));
        }
    }

    fn diff_inputs(&mut self, old: &Program, new: &Program) {
        let [old_inputs, new_inputs] = [old, new].map(|program| {
            program.main_flow().inputs.iter().map(|input| (&input.name, input)).collect::<BTreeMap<_, _>>()
        });
        for EntryPair { key: name, before, after } in pair_entries(&old_inputs, &new_inputs) {
            match (before, after) {
                (Some(before), Some(after)) => self.diff_input(before, after),
                (None, Some(input)) if input.is_required() => {
                    self.add_change(VersionBump::Major, format!("the required input `{name}` was added"))
                }
                (None, _) => self.add_change(VersionBump::Minor, format!("the optional input `{name}` was added")),
                (Some(_), None) => self.add_change(VersionBump::Major, format!("the input `{name}` was removed")),
            }
        }
        let [before, after] = [old, new]
            .map(|program| program.main_flow().inputs.iter().filter(|input| !input.secret).map(|input| &input.name));
        if let Some((name, _)) =
            before.zip(after).find(|(before, after)| before != after).filter(|(name, _)| new_inputs.contains_key(name))
        {
            self.add_change(
                VersionBump::Major,
                format!("the input `{name}` has moved, which changes the order of positional arguments"),
            );
        }
    }

    fn diff_input(&mut self, old: &InputSpec, new: &InputSpec) {
        let mut add_input_change =
            |bump, description: &str| self.add_change(bump, format!("the input `{}` {description}", new.name));
        if old.secret != new.secret {
            add_input_change(VersionBump::Major, if new.secret { "is now a secret" } else { "is no longer a secret" });
        }
        let format_default = |input: &InputSpec| {
            input.default_value().map_or("none".into(), |value| format!("{:.60}", value.to_string()))
        };
        match (old.is_required(), new.is_required()) {
            (false, true) => add_input_change(VersionBump::Major, "is now required"),
            (true, false) => add_input_change(VersionBump::Minor, "is now optional"),
            _ if old.default_value() != new.default_value() => {
                add_input_change(
                    VersionBump::Minor,
                    &format!("has the default {}, not {}", format_default(new), format_default(old)),
                );
            }
            _ => {}
        }
        let [old_schema, new_schema] = [old, new].map(|input| {
            input.schema.as_object().map_or(input.schema.clone(), |schema| schema.without_field("default").into())
        });
        let [old_type, new_type] =
            [&old_schema, &new_schema].map(|schema| Type::from_schema(schema, SchemaUsage::Exact).to_string());
        let type_change = if old_type == new_type {
            String::new()
        } else {
            format!(": its type changed from {old_type} to {new_type}")
        };
        if schema_subset::strip_annotations(&old_schema) == schema_subset::strip_annotations(&new_schema) {
            if old_schema != new_schema {
                add_input_change(VersionBump::Patch, "has different annotations");
            }
        } else if schema_subset::is_schema_superset(&new_schema, &old_schema) {
            add_input_change(
                VersionBump::Minor,
                &format!("has a new schema that accepts all previous values{type_change}"),
            );
        } else {
            add_input_change(VersionBump::Major, &format!("no longer accepts all previous values{type_change}"));
        }
    }

    fn diff_result(&mut self, old: &Program, new: &Program) {
        let [old_type, new_type] = [old, new].map(derive_output_type);
        if old_type == Type::Null && new_type != old_type {
            return self.add_change(VersionBump::Minor, "the flow now has an `output`".into());
        }
        self.diff_output_type("output", &old_type, &new_type);
        let [old_verdicts, new_verdicts] =
            [old, new].map(|program| program.result_metadata.verdicts.iter().cloned().collect::<BTreeSet<_>>());
        if !old_verdicts.is_empty() && !new_verdicts.is_empty() {
            self.diff_names("the verdict", (old_verdicts, new_verdicts), VersionBump::Major, VersionBump::Minor);
        }
    }

    fn diff_output_type(&mut self, path: &str, old: &Type, new: &Type) {
        match (old, new) {
            (Type::List(old), Type::List(new)) => self.diff_output_type(&format!("{path}[]"), old, new),
            _ if new.has_untyped_object() && !old.has_untyped_object() && *old != Type::Any => {
                self.add_change(VersionBump::Major, format!("`{path}` was {old}, and is {new}"));
            }
            (Type::Object(old), Type::Object(new)) if !matches!(old.additional_fields, AdditionalFields::Typed(_)) => {
                for field in &old.fields {
                    let path = format!("{path}.{}", field.name);
                    match new.find_field(&field.name) {
                        None => self.add_change(VersionBump::Major, format!("`{path}` was removed")),
                        Some(new_field) if new_field.optional && !field.optional => {
                            self.add_change(VersionBump::Major, format!("`{path}` may now be missing"))
                        }
                        Some(new_field) => self.diff_output_type(&path, &field.ty, &new_field.ty),
                    }
                }
                for field in new.fields.iter().filter(|field| old.find_field(&field.name).is_none()) {
                    self.add_change(VersionBump::Minor, format!("`{path}.{}` was added", field.name));
                }
            }
            _ if (*new == Type::Any && old != new) || !new.is_assignable_to(&widen_to_contract_type(old)) => {
                self.add_change(VersionBump::Major, format!("`{path}` was {old}, and is {new}"));
            }
            _ => {}
        }
    }

    /// Records the changes that leave the interface unchanged and can affect only the results.
    fn diff_implementation(&mut self, old: &Program, new: &Program) {
        let [old_components, new_components] = [old, new].map(collect_components);
        for EntryPair { key: name, before, after } in pair_entries(&old_components, &new_components) {
            let change = match (before, after) {
                (None, _) => "was added".into(),
                (_, None) => "was removed".into(),
                (Some(before), Some(after)) if before == after => continue,
                (Some(before), Some(after)) => {
                    let changed_fields =
                        pair_entries(before, after).filter(|pair| !pair.key.is_empty() && pair.before != pair.after);
                    let fields: Vec<_> =
                        changed_fields.map(|EntryPair { key: field, .. }| format!("`{field}`")).collect();
                    if fields.is_empty() { "changed".into() } else { format!("changed in {}", fields.join(", ")) }
                }
            };
            self.add_change(VersionBump::Patch, format!("{name} {change}"));
        }
    }
}

/// Widens `ty` to the type that a caller may rely on: string literals become strings, and objects may gain fields.
fn widen_to_contract_type(ty: &Type) -> Type {
    match ty {
        Type::Literal(_) => Type::String,
        // An empty list does not constrain its element type.
        Type::Never => Type::Any,
        Type::List(element) => Type::new_list(widen_to_contract_type(element)),
        Type::Union(members) => Type::new_union(members.iter().map(widen_to_contract_type)),
        Type::Object(shape) => {
            let fields = shape
                .fields
                .iter()
                .map(|field| crate::types::ObjectField { ty: widen_to_contract_type(&field.ty), ..field.clone() });
            let additional_fields = if let AdditionalFields::Typed(value_type) = &shape.additional_fields {
                AdditionalFields::Typed(widen_to_contract_type(value_type))
            } else {
                AdditionalFields::Opaque
            };
            Type::new_object_or_other(fields.collect(), additional_fields, shape.allows_other_types)
        }
        other => other.clone(),
    }
}

/// Returns the fields of each component of `program`, keyed by the component's label in messages. A component without
/// fields has one field with an empty name.
fn collect_components(program: &Program) -> BTreeMap<String, BTreeMap<String, Value>> {
    let mut components = BTreeMap::new();
    let mut add_component = |name: String, value: Value| {
        components.insert(name, BTreeMap::from([(String::new(), value)]));
    };
    let assets_prefix = format!("{}/", program.main_flow().assets_directory);
    for (path, bytes) in program.bundle.files() {
        if let Some(name) = path.strip_prefix(&assets_prefix).filter(|name| !SOURCE_FILE_NAMES.contains(name)) {
            add_component(
                format!("the file `{name}`"),
                Value::from_data(&(weir_spec::Digest::hash_bytes(bytes), program.metadata.executable.contains(path))),
            );
        }
    }
    let Ok(spec) = program.bundle.read_spec(None) else { return components };
    add_component("the description".into(), spec.description.clone().into());
    add_component("the expression for `output`".into(), spec.output.clone().into());
    for dependency in
        spec.requires.iter().filter(|dependency| weir_spec::Builtin::from_reference(&dependency.tool).is_none())
    {
        add_component(format!("the dependency `{}`", dependency.tool), dependency.contract_digest.to_string().into());
    }
    let graph = DisplayGraph::from_program(program);
    for (step, node) in spec.steps.iter().zip(graph.node_index_by_step.iter().map(|node| &graph.nodes[*node])) {
        // A loop's first iteration represents all of its iterations.
        components.entry(format!("the step `{}`", node.id)).or_insert_with(|| {
            let mut fields = BTreeMap::from([(String::new(), Value::from(node.detail.as_str()))]);
            for (key, value) in Value::from_data(step).as_object().into_iter().flat_map(|step| step.iter()) {
                match value.as_object().filter(|_| &**key == "with") {
                    Some(with) => fields.extend(with.iter().map(|(key, value)| (format!("with.{key}"), value.clone()))),
                    None => {
                        fields.insert(key.to_string(), value.clone());
                    }
                }
            }
            fields
        });
    }
    components
}
