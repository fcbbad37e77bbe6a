//! The run report that `--format json` prints.

use std::{path::PathBuf, sync::Arc};

use serde::{Serialize, Serializer, ser::SerializeMap};
use serde_json::json;
use weir_engine::{Engine, RunStatus, StepStateTable};
use weir_machine::{UserInputRequest, WaitKind};
use weir_spec::{Program, Text, Value};

use crate::{
    error::Result,
    terminal::{YELLOW, errln},
};

/// Makes the artifact paths in a report of `run_id` valid, and warns of each file that had been modified.
pub(crate) async fn restore_output_files(engine: &dyn Engine, run_id: &str) -> weir_engine::Result<()> {
    for path in engine.restore_output_files(run_id).await? {
        errln!("{YELLOW}warning{YELLOW:#}: restored a modified artifact; the modified file is {}", path.display());
    }
    Ok(())
}

/// Serialized as the output of `--format json`, whose keys are a public interface.
pub(crate) struct RunReport {
    pub(crate) program: Arc<Program>,
    pub(crate) status: Arc<RunStatus>,
    pub(crate) steps: StepStateTable,
    pub(crate) run_dir: PathBuf,
    /// The id of the run that resumes this run.
    pub(crate) resumed_by: Option<Text>,
    /// The run's output, with its blobs resolved.
    pub(crate) output: Option<Value>,
    /// The open waits, with the blobs of their prompts resolved.
    pub(crate) open_waits: Vec<UserInputRequest>,
}

impl RunReport {
    pub(crate) async fn load(engine: &dyn Engine, run_id: &str) -> Result<Self> {
        let (status, records) = engine.load_run(run_id).await?;
        let program = engine.load_program(status.admission.flow_digest).await?;
        let mut steps = StepStateTable::new(&program);
        for record in &records {
            steps.apply_record(record);
        }
        Self::new(engine, program, status.into(), steps).await
    }

    pub(super) async fn new(
        engine: &dyn Engine,
        program: Arc<Program>,
        status: Arc<RunStatus>,
        steps: StepStateTable,
    ) -> Result<Self> {
        let output = match status.output() {
            Some(output) => Some(engine.resolve_blobs(output).await?),
            None => None,
        };
        let mut open_waits: Vec<UserInputRequest> = status.open_waits.values().cloned().collect();
        for wait in &mut open_waits {
            wait.prompt.0 = engine.resolve_blobs(&wait.prompt).await?;
        }
        let resumed_by = engine.find_successor(status.id(), status.state).await?;
        Ok(Self {
            run_dir: engine.state_directory().run_dir(status.id()),
            resumed_by,
            program,
            status,
            steps,
            output,
            open_waits,
        })
    }
}

/// Serialized as a value of `steps` in a [`RunReport`].
#[derive(Serialize)]
struct StepReport<'a> {
    status: weir_engine::StepStatus,
    attempts: u32,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    adopted: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<&'a weir_spec::Failure>,
}

/// Serialized as `steps` in a [`RunReport`]: a map from step path to [`StepReport`].
struct StepReportMap<'a>(&'a StepStateTable);

impl Serialize for StepReportMap<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|step| {
            let report = StepReport {
                status: step.status,
                attempts: step.attempt_count,
                adopted: step.is_reused,
                reason: step.skip_reason.as_ref().map(ToString::to_string),
                error: step.error.as_deref(),
            };
            (&step.path, report)
        }))
    }
}

impl Serialize for RunReport {
    fn serialize<S: Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
        let status = &self.status;
        let admission = &status.admission;
        let error = status.failure().map(|failure| {
            json!({
                "code": failure.code, "message": failure.message, "step": failure.step,
                "terminal_reason": failure.terminal_reason,
            })
        });
        let wait_to_json = |wait: &UserInputRequest| {
            let prompt_key = if wait.kind == WaitKind::Ask { "questions" } else { "message" };
            json!({"id": wait.id, "step": wait.step, "kind": wait.kind, prompt_key: wait.prompt.0})
        };
        let artifact_to_json = |name| json!({"name": name, "path": self.run_dir.join("artifacts").join(name)});
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("run_id", &admission.id)?;
        map.serialize_entry("state", &status.state)?;
        map.serialize_entry("output", &self.output)?;
        map.serialize_entry("error", &error)?;
        map.serialize_entry("run_dir", &self.run_dir)?;
        map.serialize_entry("spec_digest", &admission.spec_digest)?;
        map.serialize_entry("flow_digest", &admission.flow_digest)?;
        map.serialize_entry("steps", &StepReportMap(&self.steps))?;
        map.serialize_entry("waits", &self.open_waits.iter().map(wait_to_json).collect::<Vec<_>>())?;
        map.serialize_entry("flow", &admission.flow)?;
        map.serialize_entry(
            "artifacts",
            &status.artifacts.keys().map(|name| artifact_to_json(&**name)).collect::<Vec<_>>(),
        )?;
        map.serialize_entry("spend", &status.usage)?;
        map.serialize_entry("resumes", &admission.resumes)?;
        map.serialize_entry("resumed_by", &self.resumed_by)?;
        map.serialize_entry("created_ms", &admission.at)?;
        map.serialize_entry("updated_ms", &status.updated_at_ms)?;
        map.serialize_entry("journal_digest", &status.journal_digest)?;
        map.end()
    }
}
