//! The built-in tools, tested through the binary: scripts, HTTP, models, agents, approvals, budgets, secrets and the
//! sandbox.
//!
//! Every server is a mock that the test provides. So is every agent CLI, except in `agent_clis`.

mod agent_clis;
mod agents;
mod approvals;
mod budgets;
mod child_processes;
mod health_check;
mod http;
mod http_responses;
mod js;
mod mcp;
mod models;
mod prompt_streams;
mod prompts;
mod returned_secrets;
mod sandbox;
mod script_inputs;
mod scripts;
mod secrets;
