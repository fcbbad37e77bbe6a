//! Starts a real `weir serve` on a free loopback port.

use std::{
    fs::File,
    io::{BufRead, BufReader},
    process::{Command, Stdio},
};

use reqwest::{Method, RequestBuilder};
use serde_json::Value as Json;
use weir_spec::Digest;

use super::{
    http::{build_http_client, send_request},
    process::ChildGuard,
    test_dir::TestDir,
};

pub(crate) const CALLER_TOKEN: &str = "caller-token-0123456789";
pub(crate) const OPERATOR_TOKEN: &str = "operator-token-0123456789";

const TOKEN_VARIABLES: [(&str, &str); 2] = [("WEIR_TOKEN", CALLER_TOKEN), ("WEIR_OPERATOR_TOKEN", OPERATOR_TOKEN)];

/// Appends its standard error to `server.log`. Killed on drop.
pub(crate) struct TestServer {
    pub(crate) process: ChildGuard,
    pub(crate) url: String,
    /// The JSON line that the server prints once it listens.
    pub(crate) banner: Json,
    client: reqwest::Client,
}

impl TestServer {
    /// Serves the deployments in `weir.toml` or, if it has none, `flow.yaml`.
    pub(crate) fn start(test_dir: &TestDir) -> Self {
        Self::start_wrapped(test_dir, &[])
    }

    /// Like [`Self::start`], but through `wrapper`, which is a program and its arguments.
    pub(crate) fn start_wrapped(test_dir: &TestDir, wrapper: &[&str]) -> Self {
        Self::from_command(test_dir, build_serve_command(test_dir, wrapper, select_default_flows(test_dir)))
    }

    pub(crate) fn start_with_args(test_dir: &TestDir, arguments: &[&str]) -> Self {
        Self::start_with_env(test_dir, arguments, &[])
    }

    pub(crate) fn start_with_env(test_dir: &TestDir, arguments: &[&str], variables: &[(&str, &str)]) -> Self {
        let mut command = build_serve_command(test_dir, &[], arguments);
        command.envs(variables.iter().copied());
        Self::from_command(test_dir, command)
    }

    /// Like [`Self::start`], but returns before the server listens.
    pub(crate) fn spawn_process(test_dir: &TestDir) -> ChildGuard {
        spawn_with_log(test_dir, build_serve_command(test_dir, &[], select_default_flows(test_dir)))
    }

    pub(super) fn from_command(test_dir: &TestDir, command: Command) -> Self {
        let mut process = spawn_with_log(test_dir, command);
        let mut line = String::new();
        BufReader::new(process.child.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        let banner: Json = serde_json::from_str(&line).unwrap_or_else(|_| panic!("{}", test_dir.read("server.log")));
        Self { process, url: banner["url"].as_str().unwrap().into(), banner, client: build_http_client() }
    }

    pub(crate) fn build_request(&self, method: Method, token: &str, path: &str) -> RequestBuilder {
        self.client.request(method, format!("{}{path}", self.url)).bearer_auth(token)
    }

    pub(crate) fn build_mcp_request(&self, method: Method, token: &str) -> RequestBuilder {
        self.build_request(method, token, "/mcp")
            .header("content-type", "application/json")
            .header("accept", "application/json, text/event-stream")
    }

    pub(crate) async fn get(&self, token: &str, path: &str) -> (u16, Json) {
        send_request(self.build_request(Method::GET, token, path)).await
    }

    pub(crate) async fn post(&self, token: &str, path: &str, key: &str, body: impl ToString) -> (u16, Json) {
        let request = self.build_request(Method::POST, token, path);
        send_request(request.header("idempotency-key", key).body(body.to_string())).await
    }
}

fn select_default_flows(test_dir: &TestDir) -> &'static [&'static str] {
    if test_dir.read("weir.toml").contains("[deployments") { &[] } else { &["flow.yaml"] }
}

fn build_serve_command(test_dir: &TestDir, wrapper: &[&str], arguments: &[&str]) -> Command {
    let mut command = test_dir.wrap_weir_command(wrapper, &["serve", "--listen", "127.0.0.1:0", "--format", "json"]);
    command.args(arguments).envs(TOKEN_VARIABLES);
    command
}

fn spawn_with_log(test_dir: &TestDir, mut command: Command) -> ChildGuard {
    let log = File::options().create(true).append(true).open(test_dir.join("server.log")).unwrap();
    ChildGuard::spawn(command.stdout(Stdio::piped()).stderr(log))
}

impl TestDir {
    /// Writes each of `flows` to `<name>.yaml`, and gives commands such as `weir call` the server's tokens.
    pub(crate) fn with_served_flows(flows: &[&str]) -> Self {
        let mut test_dir = Self::new();
        for (name, token) in TOKEN_VARIABLES {
            test_dir = test_dir.with_env(name, token);
        }
        for flow in flows {
            let name = flow.lines().find_map(|line| line.strip_prefix("name: ")).unwrap();
            test_dir.write(&format!("{name}.yaml"), flow);
        }
        test_dir
    }
}

/// Builds the `weir.toml` section of a principal whose token is `name`.
pub(crate) fn build_principal_config(name: &str, grants: &str) -> String {
    format!("[principals.{name}]\ntoken_hash = \"{}\"\n{grants}\n", Digest::hash_bytes(name))
}
