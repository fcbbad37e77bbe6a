//! Handlers for an operator's actions on a run: answer, cancel and resume.

use std::sync::Arc;

use axum::{
    Extension,
    extract::{Path, State},
    response::{IntoResponse, Redirect},
};
use serde_json::json;
use weir_engine::{EngineError, Requester, ResumeOptions, ResumeOutcome};
use weir_machine::{WaitAnswer, WaitKind};
use weir_spec::{question::Question, schema::SchemaViolation};

use super::{
    AppState,
    auth::{AuthenticatedOperator, sanitize_redirect_path},
    extract::FormBody,
    forms,
    render::{self, PageError, PageResult, url_encode},
};
use crate::control::build_approval_answer;

fn redirect_to_run(run_id: &str) -> PageResult {
    Ok(Redirect::to(&format!("/runs/{run_id}")).into_response())
}

impl From<AuthenticatedOperator> for Requester {
    fn from(operator: AuthenticatedOperator) -> Self {
        Self::Operator { name: operator.name }
    }
}

pub(super) async fn handle_answer_wait(
    State(app_state): State<Arc<AppState>>,
    Extension(operator): Extension<AuthenticatedOperator>,
    Path(id): Path<String>,
    FormBody(form): FormBody,
) -> PageResult {
    let engine = &*app_state.engine;
    let status = engine.watch_run(&id).await?.status();
    let wait_id = form.get("wait").unwrap_or_default();
    let wait =
        status.open_waits.values().find(|wait| *wait.id == *wait_id).ok_or(EngineError::NoSuchWait(wait_id.into()))?;
    let wait = forms::load_wait_prompt(engine, wait).await?;
    let input_specs: Vec<_> = wait.parse_questions().iter().map(Question::to_input_spec).collect();
    let answer = match form.get("decision") {
        Some("yes") if wait.kind == WaitKind::Ask => {
            form.parse_input_values(input_specs.iter()).map(WaitAnswer::Values)
        }
        Some(decision @ ("yes" | "no")) => {
            Ok(build_approval_answer(decision == "yes", form.get("note").unwrap_or_default().into()))
        }
        _ => Err(SchemaViolation::new("decision", "enum", "must be `yes` or `no`")),
    };
    let next = form.get("next").map_or_else(|| format!("/runs/{id}"), |next| sanitize_redirect_path(next).into());
    let answer_result = match answer {
        Ok(answer) => engine.answer_wait(&status, &operator.into(), &wait.id, answer).await,
        Err(violation) => Err(EngineError::InvalidInput(vec![violation])),
    };
    match answer_result {
        Ok(()) => {
            let wait_path = format!("/runs/{id}/waits/{}?next={}", url_encode(&wait.id), url_encode(&next));
            Ok(Redirect::to(&wait_path).into_response())
        }
        Err(error @ EngineError::InvalidInput(_)) => {
            let page_error = PageError::from(error);
            let mut wait_form = form.render_wait_form(engine, &status, &wait, &next).await?;
            wait_form["error"] = page_error.message.into();
            Ok((page_error.status, render::render_page(engine, "inbox", "Inbox", json!({"waits": [wait_form]})).await?)
                .into_response())
        }
        Err(error) => Err(error.into()),
    }
}

pub(super) async fn handle_cancel_run(
    State(app_state): State<Arc<AppState>>,
    Extension(operator): Extension<AuthenticatedOperator>,
    Path(id): Path<String>,
) -> PageResult {
    let status = app_state.engine.watch_run(&id).await?.status();
    app_state.engine.cancel_run(&status, &operator.into()).await?;
    redirect_to_run(&id)
}

pub(super) async fn handle_resume_run(
    State(app_state): State<Arc<AppState>>,
    Extension(operator): Extension<AuthenticatedOperator>,
    Path(id): Path<String>,
    FormBody(form): FormBody,
) -> PageResult {
    let status = app_state.engine.watch_run(&id).await?.status();
    let from_step = form.get("from").map(|step| step.trim().to_owned());
    let options = ResumeOptions { from_step, ..ResumeOptions::default() };
    match app_state.engine.resume_run(&status, &operator.into(), &options).await? {
        ResumeOutcome::SameRun => redirect_to_run(&id),
        ResumeOutcome::NewSuccessor(watch) => redirect_to_run(watch.status().id()),
        ResumeOutcome::ExistingSuccessor(successor) if options.from_step.is_some_and(|step| !step.is_empty()) => {
            let message = format!("this run was already resumed, as {successor}; resume that run instead");
            Err(EngineError::CannotResume(message).into())
        }
        ResumeOutcome::ExistingSuccessor(successor) => redirect_to_run(&successor),
    }
}
