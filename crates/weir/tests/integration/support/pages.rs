//! Requests the web pages over a plain socket, so that a test controls every header and sees every redirect.

use std::{
    io::{Read, Write},
    net::TcpStream,
};

use super::{polling::wait_for, server::TestServer, test_dir::TestDir};

pub(crate) struct PageClient {
    pub(crate) server: TestServer,
    /// The operator's token, which the server generated.
    pub(crate) token: String,
}

pub(crate) struct PageResponse {
    status: u16,
    head: String,
    pub(crate) body: String,
}

impl PageClient {
    /// Starts `weir serve flow.yaml`.
    pub(crate) fn start_server(test_dir: &TestDir) -> Self {
        let command = test_dir.weir_command(&["serve", "flow.yaml", "--listen", "127.0.0.1:0", "--format", "json"]);
        Self::new(TestServer::from_command(test_dir, command), "operator_token")
    }

    /// Starts `weir ui`.
    pub(crate) fn start_ui(test_dir: &TestDir) -> Self {
        Self::new(TestServer::from_command(test_dir, test_dir.weir_command(&["ui", "--format", "json"])), "token")
    }

    fn new(server: TestServer, token_field: &str) -> Self {
        Self { token: server.banner[token_field].as_str().unwrap().into(), server }
    }

    /// `request_line` is a method and a path. Sends no token unless `headers` has one.
    pub(crate) fn send_request(&self, request_line: &str, headers: &[(&str, &str)], body: &str) -> PageResponse {
        let address = self.server.url.trim_start_matches("http://");
        let host = headers.iter().all(|(name, _)| *name != "host").then_some(("host", address));
        let headers: String = headers.iter().chain(&host).map(|(name, value)| format!("{name}: {value}\r\n")).collect();
        let request = format!("{request_line} HTTP/1.0\r\n{headers}content-length: {}\r\n\r\n{body}", body.len());

        let mut stream = TcpStream::connect(address).unwrap();
        stream.write_all(request.as_bytes()).unwrap();
        let mut response = String::new();
        stream.read_to_string(&mut response).unwrap();
        let (head, body) = response.split_once("\r\n\r\n").unwrap();
        PageResponse { status: head[9..12].parse().unwrap(), head: head.into(), body: body.into() }
    }

    pub(crate) fn get(&self, path: &str) -> PageResponse {
        self.send_request(&format!("GET {path}"), &[("authorization", &format!("Bearer {}", self.token))], "")
    }

    pub(crate) fn post(&self, path: &str, form: &str) -> PageResponse {
        self.send_request(&format!("POST {path}"), &[("authorization", &format!("Bearer {}", self.token))], form)
    }

    #[track_caller]
    pub(crate) fn wait_for_text(&self, path: &str, text: &str) -> PageResponse {
        wait_for(&format!("{path} contains {text:?}"), || Some(self.get(path)).filter(|page| page.body.contains(text)))
    }
}

impl PageResponse {
    #[track_caller]
    pub(crate) fn header(&self, name: &str) -> &str {
        let value = self.head.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "));
        value.unwrap_or_else(|| panic!("there is no header {name} in {}\n{}", self.head, self.body))
    }

    #[track_caller]
    pub(crate) fn assert_page_contains(self, expected_status: u16, expected_texts: &[&str]) -> Self {
        assert_eq!(self.status, expected_status, "{}", self.body);
        for text in expected_texts {
            assert!(self.body.contains(text), "{text:?} is not in:\n{}", self.body);
        }
        self
    }

    /// Returns the text between the first occurrence of `prefix` and the next double quote.
    #[track_caller]
    pub(crate) fn extract_value_after(&self, prefix: &str) -> &str {
        self.body.split_once(prefix).unwrap().1.split('"').next().unwrap()
    }
}
