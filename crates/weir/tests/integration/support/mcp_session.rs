//! A minimal MCP client for a `weir mcp` process.

use std::{
    io::{BufRead, BufReader, Write},
    process::{ChildStdin, ChildStdout, Command, Stdio},
};

use serde_json::{Value as Json, json};

use super::process::ChildGuard;

/// Setting `stdin` or `stdout` to `None` closes that pipe.
pub(crate) struct StdioSession {
    pub(crate) process: ChildGuard,
    pub(crate) stdin: Option<ChildStdin>,
    pub(crate) stdout: Option<BufReader<ChildStdout>>,
}

impl StdioSession {
    /// Spawns `command`, and completes the handshake.
    pub(crate) fn start(command: &mut Command) -> Self {
        let mut process = ChildGuard::spawn(command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()));
        let (stdin, stdout) = (process.child.stdin.take(), process.child.stdout.take().map(BufReader::new));
        let mut session = Self { process, stdin, stdout };
        let client_info = json!({"name": "tests", "version": "1"});
        let params = json!({"protocolVersion": "2025-11-25", "clientInfo": client_info, "capabilities": {}});
        session.send_message(json!({"id": 0, "method": "initialize", "params": params}));
        session.read_result();
        session.send_message(json!({"method": "notifications/initialized"}));
        session
    }

    /// Does not wait for the response.
    pub(crate) fn send_call(&mut self, tool: &str, arguments: Json, meta: Json) {
        let params = json!({"name": tool, "arguments": arguments, "_meta": meta});
        self.send_message(json!({"id": 1, "method": "tools/call", "params": params}));
    }

    fn send_message(&mut self, mut message: Json) {
        message["jsonrpc"] = "2.0".into();
        writeln!(self.stdin.as_mut().unwrap(), "{message}").unwrap();
    }

    pub(crate) fn read_message(&mut self) -> Json {
        serde_json::from_str(&self.stdout.as_mut().unwrap().lines().next().unwrap().unwrap()).unwrap()
    }

    pub(crate) fn read_result(&mut self) -> Json {
        self.read_message()["result"].take()
    }
}
