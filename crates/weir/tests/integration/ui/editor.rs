//! The editor's side of the language server protocol, over `weir lsp`'s standard input and output.

use std::{
    io::BufReader,
    process::{ChildStdout, Stdio},
};

use lsp_server::{Message, Notification, Request};
use serde_json::{Value, json};

use crate::support::{ChildGuard, TestDir};

/// Marks the cursor in a test's text.
pub(crate) const CURSOR: char = '‸';

pub(crate) struct Editor {
    process: ChildGuard,
    responses: BufReader<ChildStdout>,
    uri: String,
    text: String,
    version: i32,
    position: Value,
}

impl Editor {
    pub(crate) fn start(test_dir: &TestDir, file: &str) -> Self {
        let mut command = test_dir.weir_command(&["lsp"]);
        let mut process = ChildGuard::spawn(command.stdin(Stdio::piped()).stdout(Stdio::piped()));
        let responses = BufReader::new(process.child.stdout.take().unwrap());
        let uri = url::Url::from_file_path(test_dir.join(file)).unwrap().into();
        let mut editor = Self { process, responses, uri, text: String::new(), version: 0, position: Value::Null };
        assert_eq!(editor.send_request("initialize", json!({"capabilities": {}}))["serverInfo"]["name"], "weir");
        editor.send_message(Notification::new("initialized".into(), json!({})));
        editor
    }

    fn send_message(&mut self, message: impl Into<Message>) {
        message.into().write(self.process.child.stdin.as_mut().unwrap()).unwrap();
    }

    fn receive_message(&mut self, is_match: impl Fn(&Value) -> bool) -> Value {
        let read_message = || Some(json!(Message::read(&mut self.responses).unwrap().expect("the server exited")));
        std::iter::from_fn(read_message).find(is_match).unwrap()
    }

    fn send_request(&mut self, method: &str, params: Value) -> Value {
        self.send_message(Request::new(1.into(), method.into(), params));
        self.receive_message(|message| message["id"] == 1)["result"].take()
    }

    /// Replaces the document's text without saving it, and returns the published diagnostics.
    pub(crate) fn replace_document(&mut self, text: &str) -> Vec<Value> {
        let before = text.split(CURSOR).next().unwrap().trim_start_matches('\u{feff}');
        let column = before.rsplit('\n').next().unwrap().encode_utf16().count();
        self.position = json!({"line": before.matches('\n').count(), "character": column});
        (self.text, self.version) = (text.replace(CURSOR, ""), self.version + 1);
        let document = json!({"uri": self.uri, "version": self.version});
        let text = &self.text;
        self.send_message(match self.version {
            1 => Notification::new(
                "textDocument/didOpen".into(),
                json!({"textDocument": {"uri": self.uri, "languageId": "yaml", "version": 1, "text": text}}),
            ),
            _ => Notification::new(
                "textDocument/didChange".into(),
                json!({"textDocument": document, "contentChanges": [{"text": text}]}),
            ),
        });
        let published = self.receive_message(|message| message["method"] == "textDocument/publishDiagnostics");
        published["params"]["diagnostics"].as_array().unwrap().clone()
    }

    /// Sends the request `textDocument/<method>` for the cursor's position.
    pub(crate) fn request_at_cursor(&mut self, method: &str) -> Value {
        let mut params = json!({"textDocument": {"uri": self.uri}});
        if method == "codeAction" {
            params["range"] = json!({"start": self.position, "end": self.position});
            params["context"] = json!({"diagnostics": []});
        } else {
            params["position"] = self.position.clone();
        }
        self.send_request(&format!("textDocument/{method}"), params)
    }

    /// Returns the document's text with the single-line `edit` applied.
    pub(crate) fn apply_edit(&self, edit: &Value) -> String {
        let read_position = |end: &str, part: &str| edit["range"][end][part].as_u64().unwrap() as usize;
        let mut lines: Vec<_> = self.text.split('\n').map(String::from).collect();
        let line = &mut lines[read_position("start", "line")];
        let mut units: Vec<_> = line.encode_utf16().collect();
        units.splice(
            read_position("start", "character")..read_position("end", "character"),
            edit["newText"].as_str().unwrap().encode_utf16(),
        );
        *line = String::from_utf16(&units).unwrap();
        lines.join("\n")
    }

    pub(crate) fn shut_down(mut self) -> i32 {
        self.send_request("shutdown", Value::Null);
        self.send_message(Notification::new("exit".into(), Value::Null));
        self.process.wait_for_exit_code()
    }
}
