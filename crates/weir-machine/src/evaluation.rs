//! Evaluates a step's expressions: in the scheduler if no blob is involved, and otherwise in the driver.
//!
//! These types are not a stored format: only the simulation tests serialize them.

use serde::{Deserialize, Serialize};
use weir_spec::{
    Builtin, Failure, FailureCode, Program, StoredValue, Text, Value,
    contract::{Executor, ToolTraits},
    duration,
    expr::{self, EvalError, EvalScope, Expr, RootVariable, StepProperty, StepRef},
    limits::MAX_WIRE_BYTES,
    program::{Flow, Step, StepTool},
    question::Question,
    schema::SchemaViolation,
    value::{Blob, BlobAccess, SizeLimitError, fits_as_compact_json},
};

use crate::{
    config::{RunConfig, RunPaths},
    journal_format::JournalFormat,
    limits,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum EvaluationTarget {
    When,
    Foreach,
    With,
    /// The content of a `foreach` step's artifact or handoff. In this scope, `items` contains the items' outputs.
    OutputFileContent,
    Output {
        validates_result: bool,
    },
}

/// The parts of a run's [`RunConfig`] that affect evaluation.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct EvaluationRules {
    journal_format: JournalFormat,
    allows_large_result: bool,
}

impl From<&RunConfig> for EvaluationRules {
    fn from(config: &RunConfig) -> Self {
        Self { journal_format: config.journal_format, allows_large_result: config.allows_large_result }
    }
}

/// The outcome of a completed step, as expressions read it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum StepOutcome {
    Succeeded { output: StoredValue, errors: Option<StoredValue> },
    Failed(Box<Failure>),
    Skipped,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum EvaluationResult {
    Value(StoredValue),
    List {
        items: StoredValue,
        count: u32,
    },
    /// The expression read the output of the step with this id, which has no output.
    Absent(Text),
    Failed(Box<Failure>),
    /// A result that exceeds the wire limits.
    TooLarge(StoredValue, Box<Failure>),
}

/// One evaluation with all the values that it reads, so that any thread can execute it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct EvaluationRequest {
    pub(crate) flow_index: u32,
    pub(crate) step_index: u32,
    pub(crate) target: EvaluationTarget,
    pub(crate) rules: EvaluationRules,
    pub(crate) paths: RunPaths,
    pub(crate) inputs: StoredValue,
    pub(crate) items: StoredValue,
    pub(crate) item_index: Option<u32>,
    /// Sorted by step index.
    pub(crate) step_outcomes: Vec<(u32, StepOutcome)>,
}

impl EvaluationRequest {
    pub fn evaluate(&self, program: &Program, blobs: &dyn BlobAccess) -> EvaluationResult {
        let get_step_outcome = |step_index| {
            let position = self.step_outcomes.binary_search_by_key(&step_index, |(index, _)| *index).ok()?;
            Some(&self.step_outcomes[position].1)
        };
        let flow = &program.flows[self.flow_index as usize];
        let scope = StepScope {
            program,
            flow,
            rules: self.rules,
            paths: &self.paths,
            inputs: &self.inputs,
            items: &self.items,
            item_index: self.item_index,
            get_step_outcome: &get_step_outcome,
            blobs: Some(blobs),
        };
        scope.evaluate_target(self.step_index, self.target).unwrap_or_else(|| {
            EvaluationResult::Failed(Failure::new(FailureCode::Io, "a blob could not be loaded").into())
        })
    }
}

#[derive(Clone, Copy)]
pub(crate) struct StepScope<'a, 's> {
    pub(crate) program: &'a Program,
    pub(crate) flow: &'a Flow,
    pub(crate) rules: EvaluationRules,
    pub(crate) paths: &'a RunPaths,
    pub(crate) inputs: &'a Value,
    pub(crate) items: &'a Value,
    pub(crate) item_index: Option<u32>,
    pub(crate) get_step_outcome: &'a dyn Fn(u32) -> Option<&'s StepOutcome>,
    pub(crate) blobs: Option<&'a dyn BlobAccess>,
}

fn build_eval_error(code: FailureCode, message: impl Into<String>) -> EvalError {
    EvalError::Failed(Failure::new(code, message).into())
}

fn convert_io_error(error: std::io::Error) -> EvalError {
    build_eval_error(FailureCode::Io, format!("the blob store failed: {error}"))
}

fn convert_size_error(error: SizeLimitError) -> EvalError {
    build_eval_error(FailureCode::LimitExceeded, format!("the value exceeds a size limit: {error}"))
}

fn build_type_error(subject: &str, expected_type: &str, actual: &Value) -> EvalError {
    let message = format!("{subject} must be {expected_type}, but it is {}", actual.describe_type());
    build_eval_error(FailureCode::TypeMismatch, message)
}

impl EvalScope for StepScope<'_, '_> {
    fn resolve_root(&self, root: RootVariable) -> Result<Value, EvalError> {
        let RunPaths { run_id, cwd, runs_dir, bundle_dir } = self.paths;
        Ok(match root {
            RootVariable::Inputs => self.inputs.clone(),
            RootVariable::Item => self
                .load_if_blob(self.items)?
                .as_list()
                .zip(self.item_index)
                .and_then(|(items, index)| items.get(index as usize).cloned())
                .unwrap_or_default(),
            RootVariable::Index | RootVariable::Round => self.item_index.into(),
            RootVariable::Run => Value::object([
                ("cwd", cwd.clone().into()),
                ("dir", format!("{runs_dir}/{run_id}").into()),
                ("id", run_id.clone().into()),
            ]),
            RootVariable::Flow => {
                Value::object([("dir", format!("{bundle_dir}/{}", self.flow.assets_directory).into())])
            }
        })
    }

    fn resolve_step(&self, step: &StepRef) -> Option<Value> {
        Some(match (step.property, (self.get_step_outcome)(step.step_index)?) {
            (StepProperty::Output, StepOutcome::Succeeded { output, .. }) => output.0.clone(),
            (StepProperty::Output, _) => return None,
            (StepProperty::Status, StepOutcome::Succeeded { .. }) => "succeeded".into(),
            (StepProperty::Status, StepOutcome::Failed(_)) => "failed".into(),
            (StepProperty::Status, StepOutcome::Skipped) => "skipped".into(),
            (StepProperty::Error, StepOutcome::Failed(failure)) => failure.to_value(),
            (StepProperty::Error, _) => Value::Null,
            (StepProperty::Errors, StepOutcome::Succeeded { errors: Some(errors), .. }) => errors.0.clone(),
            (StepProperty::Errors, _) => Value::list([]),
        })
    }

    fn load_blob(&self, blob: &Blob) -> Result<Value, EvalError> {
        self.blobs.ok_or(EvalError::BlobNotLoaded)?.load(blob).map_err(convert_io_error)
    }

    fn limits_json_memory(&self) -> bool {
        self.rules.journal_format >= JournalFormat::V2
    }

    fn has_exact_values(&self) -> bool {
        self.rules.journal_format >= JournalFormat::V2
    }

    fn ignores_header_case(&self) -> bool {
        self.rules.journal_format >= JournalFormat::V2
    }
}

impl StepScope<'_, '_> {
    /// Evaluates `target` for the step at `step_index`. Returns `None` if a blob is needed and `self.blobs` is `None`.
    pub(crate) fn evaluate_target(&self, step_index: u32, target: EvaluationTarget) -> Option<EvaluationResult> {
        let get_step = || &self.flow.steps[step_index as usize];
        let wrap_value = |value: Value| EvaluationResult::Value(StoredValue(value));
        let result = match target {
            EvaluationTarget::When => {
                get_step().when.as_ref().map_or(Ok(true.into()), |when| self.evaluate_condition(when)).map(wrap_value)
            }
            EvaluationTarget::Foreach => self.evaluate_foreach_items(get_step()),
            EvaluationTarget::With => self.evaluate_step_input(get_step()).map(wrap_value),
            EvaluationTarget::OutputFileContent => self.select_primary_outputs(get_step()).map(wrap_value),
            EvaluationTarget::Output { validates_result } => self.evaluate_flow_output(validates_result),
        };
        Some(match result {
            Ok(evaluation) => evaluation,
            Err(EvalError::StepOutputAbsent(step)) => EvaluationResult::Absent(step),
            Err(EvalError::ValueMissing(message)) => {
                EvaluationResult::Failed(Failure::new(FailureCode::Evaluation, message).into())
            }
            Err(EvalError::Failed(failure)) => EvaluationResult::Failed(failure),
            Err(EvalError::BlobNotLoaded) => return None,
        })
    }

    fn load_if_blob(&self, value: &Value) -> Result<Value, EvalError> {
        if let Value::Blob(blob) = value { self.load_blob(blob) } else { Ok(value.clone()) }
    }

    fn load_all_blobs(&self, value: &Value) -> Result<Value, EvalError> {
        value.measure_size().map_err(convert_size_error)?;
        if value.has_blobs() {
            value.resolve_blobs(self.blobs.ok_or(EvalError::BlobNotLoaded)?).map_err(convert_io_error)
        } else {
            Ok(value.clone())
        }
    }

    /// Returns `value` with the parts that exceed the inline limit replaced by blobs.
    fn spill_to_blobs(&self, value: Value) -> Result<Value, EvalError> {
        if value.is_within_inline_limit() {
            return Ok(value);
        }
        let blobs = self.blobs.ok_or(EvalError::BlobNotLoaded)?;
        value.measure_size().map_err(convert_size_error)?;
        value.spill_to_blobs(blobs).map_err(convert_io_error)
    }

    fn evaluate_condition(&self, condition: &Expr) -> Result<Value, EvalError> {
        let value = expr::evaluate_expr(condition, self)?;
        if value.as_bool().is_some() { Ok(value) } else { Err(build_type_error("`when`", "a boolean", &value)) }
    }

    fn evaluate_foreach_items(&self, step: &Step) -> Result<EvaluationResult, EvalError> {
        let list =
            self.load_if_blob(&step.foreach.as_ref().map_or(Ok(Value::Null), |list| expr::evaluate_expr(list, self))?)?;
        let items = list.as_list().ok_or_else(|| build_type_error("`foreach`", "a list", &list))?;
        if items.len() > limits::MAX_FOREACH_ITEMS {
            return Err(build_eval_error(
                FailureCode::LimitExceeded,
                format!("`foreach` has {} items, but the maximum is {}", items.len(), limits::MAX_FOREACH_ITEMS),
            ));
        }
        let count = items.len() as u32;
        // A step is skipped entirely or not at all, so no item starts if any item would read an absent output.
        if step
            .references
            .iter()
            .any(|step_index| !matches!((self.get_step_outcome)(*step_index), Some(StepOutcome::Succeeded { .. })))
        {
            for index in 0..count {
                if let Err(error @ (EvalError::StepOutputAbsent(_) | EvalError::BlobNotLoaded)) =
                    expr::evaluate_expr(&step.with, &StepScope { items: &list, item_index: Some(index), ..*self })
                {
                    return Err(error);
                }
            }
        }
        // The list itself stays inline, so that the scheduler can index it without the driver.
        let items = if list.is_within_inline_limit() {
            list.clone()
        } else {
            list.measure_size().map_err(convert_size_error)?;
            items.iter().map(|item| self.spill_to_blobs(item.clone())).collect::<Result<Vec<_>, _>>()?.into()
        };
        Ok(EvaluationResult::List { items: StoredValue(items), count })
    }

    /// Evaluates `with`, and validates the fields that the scheduler itself uses. Each tool validates its own input.
    fn evaluate_step_input(&self, step: &Step) -> Result<Value, EvalError> {
        let input = expr::evaluate_expr(&step.with, self)?;
        let get_field = |key| input.get(key).unwrap_or(&Value::Null);
        match (step.builtin(), &step.tool) {
            (Some(Builtin::Set), _) if self.load_if_blob(&input)?.as_object().is_none() => {
                Err(build_type_error("the `with` of `set`", "an object", &input))
            }
            (Some(Builtin::Assert), _) => {
                self.evaluate_assertion(get_field("that"), get_field("message"), get_field("exit_code"), step)
            }
            (Some(Builtin::Sleep), _) => {
                let is_canonical =
                    step.with.get("for").is_some_and(|duration_expr| duration_expr.as_literal().is_some());
                let duration_ms = get_field("for")
                    .as_u64()
                    .filter(|_| is_canonical)
                    .or_else(|| duration::parse_ms(get_field("for").as_str()?));
                duration_ms.map(Value::from).ok_or_else(|| {
                    build_eval_error(
                        FailureCode::TypeMismatch,
                        format!("{:.40} is not a duration: {}", get_field("for").to_string(), duration::SYNTAX_HELP),
                    )
                })
            }
            (Some(Builtin::Approve), _) => match self.load_if_blob(get_field("message"))? {
                Value::Text(_) => self.spill_to_blobs(get_field("message").clone()),
                other => Err(build_type_error("`message`", "a string", &other)),
            },
            (Some(Builtin::Ask), _) => {
                let questions = self.load_all_blobs(get_field("questions"))?;
                Question::parse_list(&questions).map_err(|reason| {
                    build_eval_error(FailureCode::TypeMismatch, format!("the questions are not valid: {reason}"))
                })?;
                Ok(questions)
            }
            (_, &StepTool::Flow(flow_index)) => {
                let inputs = self.program.flows[flow_index as usize]
                    .inputs
                    .validate_and_apply_defaults(&self.load_all_blobs(&input)?);
                self.spill_to_blobs(inputs.map_err(|violations| {
                    build_eval_error(FailureCode::TypeMismatch, SchemaViolation::format_list(&violations))
                })?)
            }
            _ => self.spill_to_blobs(input),
        }
    }

    /// Returns the primary output of each item of a `foreach`.
    fn select_primary_outputs(&self, step: &Step) -> Result<Value, EvalError> {
        // Journal format 1 applies the default fields to the items of an `ask`, and `verify_journal` recomputes them.
        let traits = if step.traits().executor == Executor::UserAnswers { &ToolTraits::DEFAULT } else { step.traits() };
        let outputs = self.items.as_list().unwrap_or_default();
        self.spill_to_blobs(Value::list(outputs.iter().map(|output| traits.select_primary_output(output).clone())))
    }

    fn evaluate_assertion(
        &self,
        that: &Value,
        message: &Value,
        exit_code: &Value,
        step: &Step,
    ) -> Result<Value, EvalError> {
        const MAX_MESSAGE_CHARS: usize = 16_384;
        if that.as_bool().ok_or_else(|| build_type_error("`that`", "a boolean", that))? {
            return Ok(Value::empty_object());
        }
        let message = match self.load_if_blob(message)?.to_text() {
            Some(message) => format!("{message:.MAX_MESSAGE_CHARS$}"),
            None => {
                step.with.get("that").map(|that| format!("`{:.200}` is false", that.to_string())).unwrap_or_default()
            }
        };
        let exit_code = exit_code.as_i64().filter(|code| (1..=255).contains(code)).map(|code| code as i32);
        Err(EvalError::Failed(Failure { exit_code, ..Failure::new(FailureCode::AssertionFailed, message) }.into()))
    }

    fn check_result_size(&self, result: &Value) -> Result<(), SizeLimitError> {
        if !self.rules.allows_large_result {
            return result.to_wire_json(limits::MAX_WIRE_RESULT_DEPTH).map(drop);
        }
        if !fits_as_compact_json(result, limits::MAX_LARGE_RESULT_BYTES) {
            return Err(SizeLimitError::Bytes(limits::MAX_LARGE_RESULT_BYTES));
        }
        let (_, depth) = result.measure_size()?;
        if depth > limits::MAX_WIRE_RESULT_DEPTH {
            Err(SizeLimitError::Depth(limits::MAX_WIRE_RESULT_DEPTH))
        } else {
            Ok(())
        }
    }

    fn evaluate_flow_output(&self, validates_result: bool) -> Result<EvaluationResult, EvalError> {
        let output = expr::evaluate_expr(&self.flow.output, self)?;
        let (size_bytes, depth) = output.measure_size().map_err(convert_size_error)?;
        if validates_result {
            // An output of this size cannot exceed the node limit, or the byte limit after string escaping.
            let is_small = size_bytes <= MAX_WIRE_BYTES / 8 && depth < limits::MAX_WIRE_RESULT_DEPTH;
            let result = self.program.wrap_served_result(self.load_all_blobs(&output)?);
            if !is_small && let Err(error) = self.check_result_size(&result) {
                let failure = Failure::new(
                    FailureCode::ResultTooLarge,
                    format!("the result exceeds a response size limit: {error}; it is stored as an artifact"),
                );
                return Ok(EvaluationResult::TooLarge(StoredValue(self.spill_to_blobs(output)?), failure.into()));
            }
            self.program.result_schema.validate(&result, "output").map_err(|violations| {
                build_eval_error(FailureCode::TypeMismatch, SchemaViolation::format_list(&violations))
            })?;
        }
        self.spill_to_blobs(output).map(|output| EvaluationResult::Value(StoredValue(output)))
    }
}
