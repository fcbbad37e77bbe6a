//! The harness that every area shares. It runs the real binary in a temporary directory, against mocks on loopback.

mod cluster;
mod command;
mod effect_service;
mod flow_api;
mod http;
mod mcp_session;
mod mock_server;
mod output;
mod pages;
mod polling;
mod process;
mod registry;
mod server;
#[cfg_attr(not(feature = "temporal"), allow(dead_code, reason = "only tests that need the feature start Temporal"))]
mod temporal;
mod test_dir;

pub(crate) use weir_test_support::{get_repository_root, parse_env_or_default, require_tool_path, skip_test};

#[cfg(feature = "temporal")]
pub(crate) use self::cluster::start_worker;
pub(crate) use self::{
    cluster::TestCluster,
    command::{RESOURCE_LIMIT_WRAPPER, weir_binary},
    effect_service::{Effect, EffectService, LARGE_RESPONSE_BYTES},
    flow_api::{extract_run_id, parse_events, wait_for_completion, wait_until_parked},
    http::{fetch_status, send_expect_ok, send_request},
    mcp_session::StdioSession,
    mock_server::{MockRequest, MockResponse, MockServer, bind_loopback_socket, build_json_response, build_response},
    output::{CommandOutput, RunOutput},
    pages::PageClient,
    polling::{wait_for, wait_until, wait_until_async},
    process::{ChildGuard, is_alive},
    registry::{RegistryFault, TestRegistry, build_dependent_flow, format_package_labels},
    server::{CALLER_TOKEN, OPERATOR_TOKEN, TestServer, build_principal_config},
    temporal::TemporalServer,
    test_dir::TestDir,
};
