//! The table of the built-in tools whose executor is an attempt.

use std::pin::Pin;

use weir_spec::{Builtin, Value, program::StepTool};

use crate::{
    agent,
    context::{AttemptUsage, ToolContext},
    error::Result,
    http,
    http_client::HttpClientCache,
    js,
    limits::DEFAULT_REQUEST_TIMEOUT_MS,
    mcp,
    mock::MockAdapter,
    prompt, script,
    settings::ToolSettings,
};

pub(crate) struct ToolRegistration {
    builtin: Builtin,
    pub resource: ResourceKind,
    /// Applies to a step that has no `timeout`.
    pub default_timeout_ms: Option<u64>,
    mock_adapter: &'static MockAdapter,
    pub run: for<'a> fn(&'a ToolContext<'a>, SharedServices<'a>, &'a mut AttemptUsage) -> ToolFuture<'a>,
}

/// Selects the semaphore from which an attempt must acquire a permit.
#[derive(Clone, Copy)]
pub(crate) enum ResourceKind {
    ChildProcess,
    HttpRequest,
    Computation,
}

/// Services shared by all attempts in a process.
#[derive(Clone, Copy)]
pub(crate) struct SharedServices<'a> {
    pub settings: &'a ToolSettings,
    pub clients: &'a HttpClientCache,
}

/// Boxed, so that an attempt's future is only as large as its own tool needs.
pub(crate) type ToolFuture<'a> = Pin<Box<dyn Future<Output = Result<Value>> + Send + 'a>>;

/// A tool must stop on cancellation and on timeout. A cancel-safe tool uses [`ToolContext::with_deadline`].
static REGISTRATIONS: &[ToolRegistration] = &[
    ToolRegistration {
        builtin: Builtin::Js,
        resource: ResourceKind::Computation,
        default_timeout_ms: None,
        mock_adapter: &js::MOCK_ADAPTER,
        run: |context, _, _| Box::pin(js::run_js(context)),
    },
    ToolRegistration {
        builtin: Builtin::Script,
        resource: ResourceKind::ChildProcess,
        default_timeout_ms: None,
        mock_adapter: &script::MOCK_ADAPTER,
        run: |context, _, attempt_usage| Box::pin(script::run_script(context, attempt_usage)),
    },
    ToolRegistration {
        builtin: Builtin::Http,
        resource: ResourceKind::HttpRequest,
        default_timeout_ms: Some(DEFAULT_REQUEST_TIMEOUT_MS),
        mock_adapter: &http::MOCK_ADAPTER,
        run: |context, services, _| Box::pin(http::run_http_request(context, services.clients)),
    },
    ToolRegistration {
        builtin: Builtin::Prompt,
        resource: ResourceKind::HttpRequest,
        default_timeout_ms: Some(DEFAULT_REQUEST_TIMEOUT_MS),
        mock_adapter: &prompt::MOCK_ADAPTER,
        run: |context, SharedServices { settings, clients }, attempt_usage| {
            Box::pin(context.with_deadline(prompt::run_prompt(context, settings, clients, attempt_usage)))
        },
    },
    ToolRegistration {
        builtin: Builtin::Agent,
        resource: ResourceKind::ChildProcess,
        default_timeout_ms: None,
        mock_adapter: &agent::MOCK_ADAPTER,
        run: |context, _, attempt_usage| Box::pin(agent::run_agent(context, attempt_usage)),
    },
];

pub(crate) fn find_registration(builtin: Builtin) -> Option<&'static ToolRegistration> {
    REGISTRATIONS.iter().find(|registration| registration.builtin == builtin)
}

/// Returns `None` for a tool that the scheduler executes without an attempt.
pub fn find_mock_adapter(tool: &StepTool) -> Option<&'static MockAdapter> {
    match tool {
        StepTool::Builtin(contract) => Some(find_registration(contract.builtin)?.mock_adapter),
        StepTool::Mcp(contract) => Some(mcp::select_mock_adapter(contract)),
        StepTool::Flow(_) => None,
    }
}

#[cfg(test)]
mod tests {
    use weir_spec::contract::Executor;

    use super::*;

    #[test]
    fn a_builtin_is_registered_once_if_its_executor_is_an_attempt() {
        for builtin in Builtin::ALL {
            let count = REGISTRATIONS.iter().filter(|registration| registration.builtin == *builtin).count();
            assert_eq!(count, usize::from(builtin.traits().executor == Executor::Attempt), "{builtin:?}");
        }
    }
}
