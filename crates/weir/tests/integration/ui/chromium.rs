//! Headless Chromium, controlled over the DevTools protocol's pipe. Name resolution is disabled, so it reaches only
//! loopback.

use std::{
    io::{BufRead, BufReader, Write},
    path::Path,
    process::{ChildStdout, Command, Stdio},
};

use serde_json::{Value, json};

use crate::support::{ChildGuard, require_tool_path, wait_for};

const FLAGS: [&str; 8] = [
    "--headless",
    "--no-sandbox",
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--disable-background-networking",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--remote-debugging-pipe",
];

pub(crate) struct Chromium {
    process: ChildGuard,
    responses: BufReader<ChildStdout>,
    session: Option<Value>,
    command_count: u64,
    /// Uncaught exceptions and content security policy violations.
    pub(crate) errors: Vec<Value>,
}

impl Chromium {
    /// Stores the profile and downloads in `home`. Returns `None` if the test is skipped.
    pub(crate) fn start(home: &Path) -> Option<Self> {
        let mut command = Command::new("sh");
        // Chromium reads commands from file descriptor 3, and responds on 4.
        command.args(["-c", r#"exec "$@" 3<&0 4>&1 >/dev/null 2>&1"#, "sh", &require_tool_path("WEIR_TEST_CHROMIUM")?]);
        command.args(FLAGS).arg(format!("--user-data-dir={}/profile", home.display())).env("HOME", home);
        let mut process = ChildGuard::spawn(command.stdin(Stdio::piped()).stdout(Stdio::piped()));
        let responses = BufReader::new(process.child.stdout.take().unwrap());
        let mut browser = Self { process, responses, session: None, command_count: 0, errors: Vec::new() };
        browser.send_command(
            "Browser.setDownloadBehavior",
            json!({"behavior": "allow", "downloadPath": home.join("downloads")}),
        );
        let target = browser.send_command("Target.createTarget", json!({"url": "about:blank"}))["targetId"].take();
        let session = browser.send_command("Target.attachToTarget", json!({"targetId": target, "flatten": true}));
        browser.session = Some(session["sessionId"].clone());
        browser.send_command("Log.enable", json!({}));
        browser.send_command("Runtime.enable", json!({}));
        Some(browser)
    }

    pub(crate) fn send_command(&mut self, method: &str, params: Value) -> Value {
        self.command_count += 1;
        let mut message = json!({"id": self.command_count, "method": method, "params": params});
        if let Some(session) = &self.session {
            message["sessionId"] = session.clone();
        }
        self.process.child.stdin.as_mut().unwrap().write_all(format!("{message}\0").as_bytes()).unwrap();
        loop {
            let mut bytes = Vec::new();
            self.responses.read_until(0, &mut bytes).unwrap();
            let mut response: Value =
                serde_json::from_slice(bytes.strip_suffix(&[0]).expect("Chromium exited")).unwrap();
            if response["id"] == self.command_count {
                return response["result"].take();
            }
            if response["method"] == "Runtime.exceptionThrown" || response["params"]["entry"]["source"] == "security" {
                self.errors.push(response);
            }
        }
    }

    pub(crate) fn evaluate_script(&mut self, expression: &str) -> Value {
        self.send_command("Runtime.evaluate", json!({"expression": expression, "returnByValue": true}))["result"]["value"]
            .take()
    }

    pub(crate) fn navigate_to(&mut self, url: &str) {
        self.send_command("Page.navigate", json!({"url": url}));
    }

    /// Waits until `selector` matches, and evaluates `expression` with the match bound to `element`.
    #[track_caller]
    pub(crate) fn evaluate_on_element(&mut self, selector: &str, expression: &str) -> Value {
        let query = format!("document.readyState == 'complete' && document.querySelector({})", json!(selector));
        let script = format!("(element => element ? [{expression}] : null)({query})");
        wait_for(&format!("the page has {selector}"), || self.evaluate_script(&script).get(0).cloned())
    }

    /// Sends mouse events, so that the click fails if another element covers the target.
    #[track_caller]
    pub(crate) fn click_element(&mut self, selector: &str) {
        self.evaluate_on_element(selector, "element.scrollIntoView({block: 'center'})");
        let position = self.get_element_center(selector);
        self.click_position(position, 1);
    }

    /// Returns the center of the element in viewport coordinates.
    #[track_caller]
    pub(crate) fn get_element_center(&mut self, selector: &str) -> [f64; 2] {
        let area = self.evaluate_on_element(selector, "element.getBoundingClientRect().toJSON()");
        [("x", "width"), ("y", "height")]
            .map(|(start, size)| area[start].as_f64().unwrap() + area[size].as_f64().unwrap() / 2.0)
    }

    pub(crate) fn move_pointer(&mut self, [x, y]: [f64; 2]) {
        self.send_command("Input.dispatchMouseEvent", json!({"type": "mouseMoved", "x": x, "y": y}));
    }

    /// `click_count` is 2 for the second click of a double click.
    pub(crate) fn click_position(&mut self, [x, y]: [f64; 2], click_count: u32) {
        for kind in ["mousePressed", "mouseReleased"] {
            self.send_command(
                "Input.dispatchMouseEvent",
                json!({"type": kind, "x": x, "y": y, "button": "left", "clickCount": click_count}),
            );
        }
    }

    pub(crate) fn type_text(&mut self, selector: &str, text: &str) {
        self.evaluate_on_element(selector, "element.focus()");
        self.send_command("Input.insertText", json!({"text": text}));
    }

    pub(crate) fn press_tab_and_enter(&mut self) {
        for (key, code, text) in [("Tab", 9, ""), ("Enter", 13, "\r")] {
            for kind in ["keyDown", "keyUp"] {
                self.send_command(
                    "Input.dispatchKeyEvent",
                    json!({"type": kind, "key": key, "windowsVirtualKeyCode": code, "text": text}),
                );
            }
        }
    }
}

impl Drop for Chromium {
    /// Chromium exits, with all its processes, when its pipe closes.
    fn drop(&mut self) {
        drop(self.process.child.stdin.take());
        let _ = self.process.child.wait();
    }
}
