//! Prepares and runs each fixture of one flow, and accumulates step coverage.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use weir_compiler::{CompiledFlow, types::Type};
use weir_graph::DisplayGraph;
use weir_spec::{Builtin, Program, Schema, program::StepTool};
use weir_tools::{MockOutcome, ToolExecutor};

use crate::{
    discovery::FixtureFile,
    error::{FixtureError, Result},
    expectations::check_expectations,
    fixture::Fixture,
    fixture_run::{FixtureRun, MockedProgram},
    mock_table::{MockRule, MockTable},
};

pub struct TestRunner<'a> {
    compiled: &'a CompiledFlow,
    /// Parallel to `Program::flows`.
    graphs: Vec<DisplayGraph>,
    main_flow_index: usize,
    tool_executor: Arc<ToolExecutor>,
    /// Indexes of the main flow's steps that any fixture has run.
    reached_steps: BTreeSet<u32>,
}

pub struct FixtureReport {
    pub name: String,
    /// The unsatisfied expectations, or the error that prevented the run from completing.
    pub errors: Vec<String>,
}

impl FixtureReport {
    pub fn has_passed(&self) -> bool {
        self.errors.is_empty()
    }
}

impl<'a> TestRunner<'a> {
    /// `program` must be loaded from the bundle of `compiled`. `tool_executor` executes the steps that are not mocked.
    pub fn new(compiled: &'a CompiledFlow, program: &Program, tool_executor: Arc<ToolExecutor>) -> Self {
        Self {
            compiled,
            graphs: program.flows.iter().map(|flow| DisplayGraph::from_flow(program, flow)).collect(),
            main_flow_index: program.main_flow_index() as usize,
            tool_executor,
            reached_steps: BTreeSet::new(),
        }
    }

    /// Dropping the future kills the run's child processes and deletes its temporary directory.
    pub async fn run_fixture(&mut self, file: &FixtureFile) -> FixtureReport {
        let errors = self.try_run_fixture(file).await.unwrap_or_else(|error| vec![error.to_string()]);
        FixtureReport { name: file.name.clone(), errors }
    }

    /// Returns the ids of the main flow's steps that no fixture has run. All iterations of a loop step count as one.
    pub fn list_unreached_steps(&self) -> Vec<&str> {
        let graph = &self.graphs[self.main_flow_index];
        let reached_nodes: BTreeSet<_> =
            self.reached_steps.iter().map(|index| graph.node_index_by_step[*index as usize]).collect();
        let unreached_nodes = graph.nodes.iter().enumerate().filter(|(index, _)| !reached_nodes.contains(index));
        unreached_nodes.map(|(_, node)| &*node.id).collect()
    }

    async fn try_run_fixture(&mut self, file: &FixtureFile) -> Result<Vec<String>> {
        let fixture = Fixture::from_file(&file.path)?;
        let program = self.build_mocked_program(&fixture)?;
        let mut run = FixtureRun::new(program, fixture.input.clone(), self.tool_executor.clone()).await?;
        let mut errors = match run.run_to_completion(&mut self.reached_steps).await {
            Ok(outcome) => check_expectations(&fixture, &outcome, run.trace(), run.directory()),
            Err(error) => vec![error.to_string()],
        };
        if !errors.is_empty() {
            errors.extend(run.trace().format_sandbox_note());
        }
        Ok(errors)
    }

    /// Validates every mock and answer of `fixture`, including those of steps that the run will not reach.
    fn build_mocked_program(&self, fixture: &Fixture) -> Result<MockedProgram> {
        // Loaded for each fixture, because `redirect_scheduler_steps` modifies it.
        let mut program = Program::new(self.compiled.bundle.clone())?;
        let mocks = MockTable::new("mocks", &fixture.mocks, &program, &self.graphs)?;
        let answers = MockTable::new("answers", &fixture.answers, &program, &self.graphs)?;
        for rule in answers.rules() {
            let step = &program.flows[rule.flow_index()].steps[rule.step_indexes()[0] as usize];
            if !step.traits().waits_for_user() {
                return Err(FixtureError::UnexpectedAnswer { key: rule.key.clone() });
            }
        }
        let mut output_schemas = BTreeMap::new();
        for rule in mocks.rules() {
            self.redirect_scheduler_steps(rule, &mut program, &mut output_schemas)?;
        }
        let mocked = MockedProgram { program: Arc::new(program), mocks, answers, output_schemas };
        for rule in mocked.mocks.rules() {
            validate_mock_values(&mocked, rule)?;
        }
        Ok(mocked)
    }

    /// The scheduler executes sub-flows and `set` steps itself, without an attempt that a mock could replace. This
    /// converts such steps of `rule` to tool steps, and adds their original output schemas to `output_schemas`.
    fn redirect_scheduler_steps(
        &self,
        rule: &MockRule,
        program: &mut Program,
        output_schemas: &mut BTreeMap<u32, Schema>,
    ) -> Result<()> {
        for &step_index in rule.step_indexes() {
            let step = &mut program.flows[rule.flow_index()].steps[step_index as usize];
            if !matches!(step.tool, StepTool::Flow(_)) && step.builtin() != Some(Builtin::Set) {
                continue;
            }
            if rule.flow_index() != self.main_flow_index {
                return Err(build_mock_error(rule, "inside a sub-flow, only steps that call a tool can be mocked"));
            }
            let output_type = match &self.compiled.steps[step_index as usize].output_type {
                Type::List(item_type) if step.foreach.is_some() => item_type,
                output_type => output_type,
            };
            output_schemas.insert(step_index, Schema::new(output_type.to_schema()));
            step.tool = StepTool::Builtin(Builtin::Js.newest_contract());
        }
        Ok(())
    }
}

fn validate_mock_values(mocked: &MockedProgram, rule: &MockRule) -> Result<()> {
    // The steps of one rule are the iterations of one loop step, so the first represents them all.
    let step_index = rule.step_indexes()[0];
    let Some(target) = mocked.find_mock_target(rule.flow_index(), step_index) else {
        let step = &mocked.program.flows[rule.flow_index()].steps[step_index as usize];
        let reason = if step.traits().waits_for_user() {
            "the response to an `approve` or an `ask` belongs under `answers`"
        } else {
            "the step has no output"
        };
        return Err(build_mock_error(rule, reason));
    };
    for value in rule.values().iter().filter(|value| !target.is_real_call(value)) {
        if let MockOutcome::Invalid(reason) = target.apply_mock(value, None) {
            return Err(build_mock_error(rule, &reason));
        }
    }
    Ok(())
}

fn build_mock_error(rule: &MockRule, reason: &str) -> FixtureError {
    FixtureError::InvalidMock { key: rule.key.clone(), reason: reason.into() }
}
