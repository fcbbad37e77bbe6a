//! The executable form of a bundle: parsed expressions, step ids resolved to indexes, and edges in both directions.
//!
//! A `Program` is built once and shared by every run of its bundle, so a call compiles nothing.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use foldhash::HashMap;

use crate::{
    Builtin, Bundle, Digest, Schema, StepPath, Text, Value,
    bundle::{self, BundleError, BundleMetadata, ResultMetadata},
    contract::{BuiltinContract, EffectProfile, Executor, McpContract, ToolTraits},
    expr::{self, ArgvElement, Expr, ExprKind, Function, Span},
    flowspec::{self, DEFAULT_CONCURRENCY, ErrorPolicy, RetrySpec, ToolRequirement},
    limits,
    output_reads::{OutputRead, assign_output_reads},
    schema::InputValidator,
    secret_fields::{SecretField, extract_declared_fields, infer_secret_fields},
    utf8_usage::for_each_utf8_usage,
};

pub struct Program {
    pub bundle: Bundle,
    pub metadata: BundleMetadata,
    pub result_metadata: ResultMetadata,
    pub result_schema: Schema,
    /// In dependency order, so the main flow is last.
    pub flows: Vec<Flow>,
}

pub struct Flow {
    pub name: Text,
    pub description: Option<Text>,
    pub spec_digest: Digest,
    /// The path of the flow's assets in the bundle.
    pub assets_directory: String,
    pub inputs: InputValidator,
    /// In topological order.
    pub steps: Vec<Step>,
    pub output: Expr,
    pub output_references: Vec<u32>,
    step_indexes: HashMap<Text, u32>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum StepTool {
    /// The version that the FlowSpec pins.
    Builtin(&'static BuiltinContract),
    Flow(u32),
    Mcp(Arc<McpContract>),
}

pub struct Step {
    pub id: Text,
    pub tool: StepTool,
    /// Excludes the field `schema`, which is compiled once and stored in [`Self::schema`].
    pub with: Expr,
    pub schema: Option<Schema>,
    pub when: Option<Expr>,
    pub foreach: Option<Expr>,
    pub concurrency: u32,
    pub retry: RetrySpec,
    pub timeout_ms: Option<u64>,
    pub continue_on_error: bool,
    pub always: bool,
    pub effect_profile: EffectProfile,
    pub artifact: Option<Text>,
    pub handoff: Vec<Text>,
    /// Whether the flow persists or reads the step's `stdout` or `text`, which must then be valid UTF-8.
    pub requires_utf8: bool,
    /// The parts of an attempt's output that the flow reads or persists.
    pub output_reads: Vec<OutputRead>,
    /// The fields of an attempt's output that are stored encrypted.
    pub secret_fields: Vec<SecretField>,
    /// The indexes of the steps that this step's expressions reference.
    pub references: Vec<u32>,
    /// The union of `references` and the steps in `needs`.
    pub dependencies: Vec<u32>,
    pub dependents: Vec<u32>,
}

impl Step {
    pub fn builtin(&self) -> Option<Builtin> {
        self.contract().map(|contract| contract.builtin)
    }

    pub fn contract(&self) -> Option<&'static BuiltinContract> {
        if let StepTool::Builtin(contract) = self.tool { Some(contract) } else { None }
    }

    pub fn traits(&self) -> &'static ToolTraits {
        self.builtin().map_or(&ToolTraits::DEFAULT, Builtin::traits)
    }

    /// Whether an attempt performs no I/O, and may be repeated.
    pub fn has_pure_attempts(&self) -> bool {
        self.traits().is_pure && self.effect_profile.is_idempotent
    }
}

impl Flow {
    pub fn find_step_index(&self, id: &str) -> Option<u32> {
        self.step_indexes.get(id).copied()
    }

    /// Returns the built-in tool of step `id`.
    pub fn find_step_builtin(&self, id: &str) -> Option<Builtin> {
        self.steps[self.find_step_index(id)? as usize].builtin()
    }
}

fn build_spec_error(reason: impl ToString) -> BundleError {
    BundleError::InvalidFile("spec.canonical.json".into(), reason.to_string())
}

impl Program {
    pub fn new(bundle: Bundle) -> Result<Self, BundleError> {
        let metadata = bundle.read_metadata()?;
        let result_metadata = bundle.read_result_metadata()?;
        let mut loader = ProgramLoader { bundle: &bundle, flows: Vec::new(), flow_indexes: HashMap::default() };
        loader.load_flow(None, 0)?;
        let flows = loader.flows;
        Ok(Self {
            result_schema: Schema::new(result_metadata.result_schema.clone()),
            bundle,
            metadata,
            result_metadata,
            flows,
        })
    }

    pub fn main_flow_index(&self) -> u32 {
        self.flows.len() as u32 - 1
    }

    pub fn main_flow(&self) -> &Flow {
        &self.flows[self.main_flow_index() as usize]
    }

    /// Iterates over the steps of all flows.
    pub fn iter_steps(&self) -> impl Iterator<Item = &Step> {
        self.flows.iter().flat_map(|flow| &flow.steps)
    }

    /// Returns the flow and the step index for `path`, such as `each[2]/inner`.
    pub fn locate_step(&self, path: &StepPath) -> Option<(&Flow, u32)> {
        let mut location: Option<(&Flow, u32)> = None;
        for segment in path.segments() {
            let flow = match location.map(|(flow, step_index)| &flow.steps[step_index as usize].tool) {
                None => self.main_flow(),
                Some(StepTool::Flow(index)) => &self.flows[*index as usize],
                Some(_) => return None,
            };
            location = Some((flow, flow.find_step_index(segment.id)?));
        }
        location
    }

    /// Returns the definition of the step at `path`.
    pub fn find_step(&self, path: &StepPath) -> Option<&Step> {
        self.locate_step(path).map(|(flow, step_index)| &flow.steps[step_index as usize])
    }

    /// Iterates over the assets of `flow`, with paths relative to `flow.assets_directory`.
    pub fn iter_assets<'a>(&'a self, flow: &Flow) -> impl Iterator<Item = (&'a str, &'a [u8])> + use<'a> {
        let prefix = format!("{}/", flow.assets_directory);
        self.bundle.files().iter().filter_map(move |(path, bytes)| Some((path.strip_prefix(&prefix)?, &**bytes)))
    }

    pub fn collect_effects(&self) -> BTreeSet<Text> {
        self.iter_steps().flat_map(|step| step.effect_profile.effects.iter().cloned()).collect()
    }

    /// Maps the environment variable of each secret to whether the variable is required.
    pub fn collect_secrets(&self) -> BTreeMap<Text, bool> {
        let mut secrets = BTreeMap::new();
        let mut add_secret = |name: Text, is_required: bool| *secrets.entry(name).or_insert(false) |= is_required;
        // Each flow invocation, with its `with`. A secret input that `with` omits is read from its own variable.
        let mut invocations = vec![(self.main_flow(), None)];
        for step in self.iter_steps() {
            if let StepTool::Flow(index) = step.tool {
                invocations.push((&self.flows[index as usize], Some(&step.with)));
            }
            step.with.walk(&mut |node| {
                if let ExprKind::Secret(name) = &node.kind {
                    add_secret(name.clone(), true);
                }
            });
        }
        for (flow, with) in invocations {
            for input in flow.inputs.iter().filter(|input| input.secret) {
                if with.is_none_or(|with| with.get(&input.name).is_none()) {
                    add_secret(input.to_secret_name(), !input.optional);
                }
            }
        }
        secrets
    }

    /// Returns whether any step may return a secret.
    pub fn has_secret_fields(&self) -> bool {
        self.iter_steps().any(|step| !step.secret_fields.is_empty())
    }

    /// Converts `output` to the result that a served call returns.
    pub fn wrap_served_result(&self, output: Value) -> Value {
        if self.result_metadata.wraps_result { Value::object([("value", output)]) } else { output }
    }
}

struct ProgramLoader<'a> {
    bundle: &'a Bundle,
    flows: Vec<Flow>,
    flow_indexes: HashMap<Option<Digest>, u32>,
}

impl ProgramLoader<'_> {
    fn load_tool(&mut self, requirement: &ToolRequirement, depth: usize) -> Result<StepTool, BundleError> {
        let ToolRequirement { tool: reference, contract_digest } = requirement;
        if reference.starts_with(McpContract::REFERENCE_PREFIX) {
            return Ok(StepTool::Mcp(Arc::new(self.bundle.read_mcp_contract(*contract_digest)?)));
        }
        // Flows take precedence, so that a stored bundle still loads after a new built-in takes its package's name.
        if self.bundle.contains_flow(*contract_digest) {
            return Ok(StepTool::Flow(self.load_flow(Some(*contract_digest), depth + 1)?));
        }
        BuiltinContract::find_pinned(reference)?
            .map(StepTool::Builtin)
            .ok_or_else(|| BundleError::UnknownTool(reference.clone()))
    }

    fn load_flow(&mut self, contract_digest: Option<Digest>, depth: usize) -> Result<u32, BundleError> {
        if let Some(index) = self.flow_indexes.get(&contract_digest) {
            return Ok(*index);
        }
        if depth > limits::MAX_FLOW_DEPTH {
            let reason = format!("sub-flows are nested too deeply: the maximum depth is {}", limits::MAX_FLOW_DEPTH);
            return Err(build_spec_error(reason));
        }
        let spec = self.bundle.read_spec(contract_digest)?;
        let mut tools = HashMap::default();
        for requirement in &spec.requires {
            tools.insert(&requirement.tool, self.load_tool(requirement, depth)?);
        }
        let mut step_indexes = HashMap::default();
        let mut steps: Vec<Step> = Vec::with_capacity(spec.steps.len());
        for (step_index, step_spec) in (0..).zip(&spec.steps) {
            let tool = tools
                .get(&step_spec.tool)
                .ok_or_else(|| build_spec_error(format!("`{}` is not in `requires`", step_spec.tool)))?;
            let step = load_step(step_spec, tool.clone(), &step_indexes)?;
            for dependency in &step.dependencies {
                steps[*dependency as usize].dependents.push(step_index);
            }
            for expr in step.when.iter().chain(&step.foreach).chain([&step.with]) {
                for_each_utf8_usage(expr, &mut |referenced_index| {
                    steps[referenced_index as usize].requires_utf8 = true
                });
            }
            step_indexes.insert(step.id.clone(), step_index);
            steps.push(step);
        }
        let mut output_references = Vec::new();
        let output = parse_and_link_template(
            spec.output.as_ref().unwrap_or(&Value::Null),
            &step_indexes,
            &mut output_references,
        )?;
        for_each_utf8_usage(&output, &mut |referenced_index| steps[referenced_index as usize].requires_utf8 = true);
        assign_output_reads(&mut steps, &output);
        let has_attempts =
            |step: &&mut Step| step.traits().executor == Executor::Attempt && !matches!(step.tool, StepTool::Flow(_));
        for step in steps.iter_mut().filter(has_attempts) {
            step.secret_fields.extend(infer_secret_fields(&step.output_reads));
        }
        self.flows.push(Flow {
            spec_digest: spec.digest(),
            assets_directory: bundle::format_flow_prefix(contract_digest) + bundle::ASSETS_DIRECTORY,
            inputs: InputValidator::new(&spec.inputs),
            name: spec.name.clone(),
            description: spec.description.clone(),
            steps,
            output,
            output_references: sort_and_dedup(output_references),
            step_indexes,
        });
        let index = self.flows.len() as u32 - 1;
        self.flow_indexes.insert(contract_digest, index);
        Ok(index)
    }
}

fn sort_and_dedup(mut indexes: Vec<u32>) -> Vec<u32> {
    indexes.sort_unstable();
    indexes.dedup();
    indexes
}

/// `earlier_steps` contains only the preceding steps, so a FlowSpec with a cycle fails to load.
fn resolve_step_index(id: &str, earlier_steps: &HashMap<Text, u32>) -> Result<u32, BundleError> {
    earlier_steps.get(id).copied().ok_or_else(|| build_spec_error(format!("`{id}` is not an earlier step")))
}

fn parse_and_link_template(
    template: &Value,
    earlier_steps: &HashMap<Text, u32>,
    references: &mut Vec<u32>,
) -> Result<Expr, BundleError> {
    let mut expr = Expr::from_template(template).map_err(build_spec_error)?;
    let mut result = Ok(());
    expr.for_each_step_mut(&mut |step| match resolve_step_index(&step.id.text, earlier_steps) {
        Ok(step_index) => {
            step.step_index = step_index;
            references.push(step_index);
        }
        Err(error) => result = Err(error),
    });
    result.map(|()| expr)
}

fn load_step(
    spec: &flowspec::StepSpec,
    tool: StepTool,
    earlier_steps: &HashMap<Text, u32>,
) -> Result<Step, BundleError> {
    let mut references = Vec::new();
    let mut parse_and_link = |template: &Option<Value>| {
        template.as_ref().map(|template| parse_and_link_template(template, earlier_steps, &mut references)).transpose()
    };
    let when = parse_and_link(&spec.when)?;
    let foreach = parse_and_link(&spec.foreach)?;
    let mut with = parse_and_link(&spec.with)?.unwrap_or_else(|| Expr::from_fields(Vec::new(), Span::default()));
    let mut dependencies = references.clone();
    for id in &spec.needs {
        dependencies.push(resolve_step_index(id, earlier_steps)?);
    }
    let (mut effect_profile, default_retry_count, schema) = match tool {
        StepTool::Builtin(contract) => {
            let schema = contract.get_input_schema("schema").and_then(|_| with.remove("schema")?.as_constant());
            (contract.infer_effect_profile(&with), contract.retries, schema)
        }
        StepTool::Mcp(ref contract) => (contract.derive_effect_profile(), 0, contract.output_schema.clone()),
        StepTool::Flow(_) => (EffectProfile { effects: Vec::new(), is_idempotent: true }, 0, None),
    };
    let (schema, secret_fields) = match (&tool, schema) {
        (StepTool::Builtin(_), Some(schema)) => {
            let (schema, secret_fields) = extract_declared_fields(&schema);
            (Some(schema), secret_fields)
        }
        (_, schema) => (schema, Vec::new()),
    };
    effect_profile.is_idempotent = spec.idempotent.unwrap_or(effect_profile.is_idempotent);
    if !spec.free_text.is_empty()
        && let Some(run) = with.get_mut("run")
    {
        insert_option_injection_checks(run, &spec.free_text);
    }
    Ok(Step {
        id: spec.id.clone(),
        tool,
        with,
        requires_utf8: schema.is_none() && (spec.artifact.is_some() || !spec.handoff.is_empty()),
        output_reads: Vec::new(),
        secret_fields,
        schema: schema.map(|schema| Schema::new(spec.property_order.apply_to_schema(&schema))),
        when,
        foreach,
        concurrency: spec.concurrency.unwrap_or(DEFAULT_CONCURRENCY).max(1),
        retry: spec.retry.unwrap_or(RetrySpec { times: default_retry_count, ..RetrySpec::default() }),
        timeout_ms: spec.timeout,
        continue_on_error: spec.on_error == ErrorPolicy::Continue,
        always: spec.always,
        effect_profile,
        artifact: spec.artifact.clone(),
        handoff: spec.handoff.clone(),
        references: sort_and_dedup(references),
        dependencies: sort_and_dedup(dependencies),
        dependents: Vec::new(),
    })
}

fn insert_option_injection_checks(run: &mut Expr, unconstrained_indexes: &[u32]) {
    let mut argument_index = 0;
    expr::for_each_argument(run, &mut |(ArgvElement::Single(argument) | ArgvElement::Spread(argument)), _| {
        if unconstrained_indexes.binary_search(&argument_index).is_ok() {
            *argument = Expr::new(ExprKind::Call(Function::Operand, vec![argument.clone()]), argument.span);
        }
        argument_index += 1;
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_step_has_the_defaults_and_effects_of_its_pinned_contract() {
        let source = r#"{"description": "", "input": {"properties": {"method": {"default": "POST"}}}, "output": {},
                         "effects": ["net:write"], "idempotent": false, "retries": 5}"#;
        let later_contract = &*Box::leak(Box::new(BuiltinContract::parse(Builtin::Http, "2.0.0", source).unwrap()));
        let released_contract = BuiltinContract::find_pinned("http@1.0.0").unwrap().unwrap();
        let cases = [(released_contract, 0, "net:read", true), (later_contract, 5, "net:write", false)];
        for (contract, retry_count, effect, is_idempotent) in cases {
            let step =
                load_step(&flowspec::StepSpec::default(), StepTool::Builtin(contract), &HashMap::default()).unwrap();
            assert_eq!(step.retry.times, retry_count);
            assert_eq!(step.effect_profile, EffectProfile { effects: vec![effect.into()], is_idempotent });
        }
    }
}
