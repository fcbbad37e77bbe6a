//! A served flow on either engine, so that one test covers both.

use std::fs::{self, File};

use rustix::process::Signal;
use serde_json::json;

use super::{
    flow_api::extract_run_id,
    http::send_expect_ok,
    polling::{wait_until, wait_until_async},
    process::ChildGuard,
    server::TestServer,
    temporal::TemporalServer,
    test_dir::TestDir,
};

pub(crate) struct TestCluster {
    pub(crate) server: TestServer,
    worker: Option<ChildGuard>,
    pub(crate) temporal: Option<TemporalServer>,
    pub(crate) test_dir: TestDir,
}

impl TestCluster {
    /// Uses the embedded engine if `temporal` is `None`.
    pub(crate) fn start(temporal: Option<TemporalServer>, mut test_dir: TestDir) -> Self {
        if let Some(temporal) = &temporal {
            test_dir = temporal.configure_test_dir(test_dir);
        }
        let worker = temporal.is_some().then(|| start_worker(&test_dir));
        Self { server: TestServer::start(&test_dir), worker, temporal, test_dir }
    }

    /// The process that executes steps: the worker, or the server on the embedded engine.
    fn executor(&mut self) -> &mut ChildGuard {
        self.worker.as_mut().unwrap_or(&mut self.server.process)
    }

    pub(crate) fn crash_and_restart(&mut self) {
        self.executor().kill();
        self.restart_after_exit();
    }

    pub(crate) fn terminate_executor(&mut self) {
        self.executor().send_signal(Signal::TERM);
    }

    /// Waits for the executor to exit, deletes every file that Weir can rebuild, and starts new processes. Returns the
    /// executor's exit code.
    pub(crate) fn restart_after_exit(&mut self) -> i32 {
        let exit_code = self.executor().wait_for_exit_code();
        self.server.process.kill();
        let caches: &[_] = if self.temporal.is_some() { &[".weir"] } else { &[".weir/runs", ".weir/bundles"] };
        for directory in caches {
            let _ = fs::remove_dir_all(self.test_dir.join(directory));
        }
        self.worker = self.temporal.is_some().then(|| start_worker(&self.test_dir));
        self.server = TestServer::start(&self.test_dir);
        exit_code
    }

    /// Polls `weir runs` with `options` until it lists `expected_count` runs, and returns their ids.
    pub(crate) async fn wait_for_run_list(&self, options: &[&str], expected_count: usize) -> Vec<String> {
        let mut run_ids = Vec::new();
        wait_until_async(&format!("`weir runs` lists {expected_count} runs"), async || {
            let runs = self.test_dir.run_json(&[&["runs"], options].concat(), 0);
            run_ids = runs.as_array().unwrap().iter().map(|run| extract_run_id(run).to_owned()).collect();
            run_ids.len() == expected_count
        })
        .await;
        run_ids
    }
}

impl TestServer {
    /// Calls the tool `test` with `key` and no input, and returns the run's id without waiting for the run.
    pub(crate) async fn start_call(&self, key: &str) -> String {
        extract_run_id(&send_expect_ok(self.build_call(key, &json!({}), 0)).await.unwrap()).into()
    }
}

impl Drop for TestCluster {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("server:\n{}\nworker:\n{}", self.test_dir.read("server.log"), self.test_dir.read("worker.log"));
        }
    }
}

/// Starts `weir worker`, and waits until it has connected. Its standard error goes to `worker.log`.
pub(crate) fn start_worker(test_dir: &TestDir) -> ChildGuard {
    let log = File::create(test_dir.join("worker.log")).unwrap();
    let mut process = ChildGuard::spawn(test_dir.weir_command(&["worker"]).stderr(log));
    wait_until("the worker connects", || {
        assert!(process.child.try_wait().unwrap().is_none(), "{}", test_dir.read("worker.log"));
        test_dir.read("worker.log").contains("Worker connected")
    });
    process
}
