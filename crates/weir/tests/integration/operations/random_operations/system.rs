//! The processes under test, and the operations on them.

use std::{
    fs,
    time::{Duration, Instant},
};

use fastrand::Rng;
use reqwest::{Method, RequestBuilder};
use rustix::process::Signal;
use serde_json::{Value as Json, json};

use super::history::{Call, History, TOOL_LIMITS, count_effects, is_terminal};
use crate::support::{
    CALLER_TOKEN, ChildGuard, CommandOutput, EffectService, StdioSession, TestDir, TestServer, extract_run_id,
    send_expect_ok, send_request,
};

const SECRET_NAME: &str = "DEPLOY_KEY";

/// A prune deletes the runs that finished this long ago.
const RETENTION: Duration = Duration::from_secs(4);

/// The runs are stranded if none of them changes for this long.
const STALL_TIMEOUT: Duration = Duration::from_secs(60);

/// `check` fails in the first run of every third call. A long `delay` suspends the run, so that it needs a timer.
const FLOW: &str = r#"
name: revision0
inputs: { n: integer, sleeps: boolean }
steps:
  - { id: gate, use: approve, when: "${{ inputs.n % 5 == 0 }}", with: { message: Ship } }
  - { id: delay, use: sleep, with: { for: "${{ inputs.sleeps ? '6s' : '5ms' }}" } }
  - sequence:
      - { id: charge, on_error: continue, POST(${{ run.id }}/${{ inputs.n }}/charge-slow) }
      - id: check
        use: script
        idempotent: true
        with:
          env: { KEY: "${{ secret:DEPLOY_KEY }}", N: "${{ inputs.n }}" }
          shell: sleep 0.05; test $((N % 3)) != 0 || ! mkdir "failed-$N"
      - { id: fetch, idempotent: true, POST(${{ run.id }}/${{ inputs.n }}/fetch-large) }
      - { id: ship, on_error: continue, POST(${{ run.id }}/${{ inputs.n }}/ship-slow) }
"#;

#[derive(Clone, Copy, Debug)]
pub(super) enum Operation {
    Call,
    RetryCall,
    KillDuringCall,
    RestartWithOverlap,
    CallOverMcp,
    StartUnrelatedMcpServer,
    EditAndReload,
    Resume,
    Cancel,
    AnswerWaits,
    Prune,
    DeleteOwnerPipes,
}

pub(super) struct SystemUnderTest {
    rng: Rng,
    service: EffectService,
    servers: [TestServer; 2],
    mcp_session: Option<StdioSession>,
    unrelated_session: Option<StdioSession>,
    /// Servers that are draining, and `weir resume` commands.
    background_processes: Vec<ChildGuard>,
    test_dir: TestDir,
    revision: usize,
    history: History,
    unknown_outcome_count: usize,
}

fn build_input(tool: &str, call_number: usize) -> Json {
    json!({"n": call_number, "sleeps": tool == "open" && call_number.is_multiple_of(4)})
}

fn build_call(server: &TestServer, tool: &str, call_number: usize) -> RequestBuilder {
    let request = server.build_request(Method::POST, CALLER_TOKEN, &format!("/tools/{tool}?wait_ms=0"));
    request.header("idempotency-key", call_number).body(build_input(tool, call_number).to_string())
}

impl SystemUnderTest {
    pub(super) fn start(rng: Rng) -> Self {
        let service = EffectService::start();
        let format_deployment = |(tool, limit): (&str, Option<usize>)| {
            let concurrency = limit.map(|limit| format!("concurrency = {limit}\n")).unwrap_or_default();
            format!(
                "[deployments.{tool}]\nflow = 'flow.yaml'\ntool = '{tool}'\nsecrets = ['{SECRET_NAME}']\n{concurrency}"
            )
        };
        let test_dir = service
            .create_test_dir(FLOW)
            .with_file("weir.toml", TOOL_LIMITS.map(format_deployment).concat())
            .with_file("other.yaml", "name: other\nsteps: [{ id: nothing, use: noop }]")
            .with_env(SECRET_NAME, "deploy-key-0123456789");
        Self {
            rng,
            service,
            servers: [(); 2].map(|()| TestServer::start(&test_dir)),
            mcp_session: None,
            unrelated_session: None,
            background_processes: Vec::new(),
            test_dir,
            revision: 0,
            history: History::default(),
            unknown_outcome_count: 0,
        }
    }

    pub(super) async fn apply_operation(&mut self, operation: Operation) {
        let server_index = self.rng.usize(..self.servers.len());
        let (tool, _) = TOOL_LIMITS[self.rng.usize(..TOOL_LIMITS.len())];
        // Drawn for every operation, so that the sequence does not depend on which runs exist.
        let mut rng = self.rng.fork();
        self.background_processes.retain_mut(|process| process.child.try_wait().unwrap().is_none());
        match operation {
            Operation::Call => self.send_new_call(server_index, tool).await,
            Operation::RetryCall => self.retry_call(server_index, &mut rng).await,
            Operation::KillDuringCall => self.kill_during_call(server_index, tool, &mut rng).await,
            Operation::RestartWithOverlap => {
                self.servers[server_index].process.send_signal(Signal::TERM);
                let old_server = std::mem::replace(&mut self.servers[server_index], TestServer::start(&self.test_dir));
                self.background_processes.push(old_server.process);
            }
            Operation::CallOverMcp => self.call_over_mcp(tool, &mut rng),
            Operation::StartUnrelatedMcpServer => {
                let mut command = self.test_dir.weir_command(&["mcp", "other.yaml"]);
                self.unrelated_session = Some(StdioSession::start(command.env_remove(SECRET_NAME)));
            }
            Operation::EditAndReload => self.edit_and_reload(),
            Operation::Resume => self.resume_run(&mut rng).await,
            Operation::Cancel => self.cancel_run(server_index, &mut rng).await,
            Operation::AnswerWaits => {
                let reports = self.list_runs();
                self.answer_waits(server_index, &reports).await;
            }
            Operation::Prune => self.prune_runs(),
            Operation::DeleteOwnerPipes => _ = fs::remove_dir_all(self.test_dir.join(".weir/owners")),
        }
        tokio::time::sleep(Duration::from_millis(rng.u64(..40))).await;
    }

    async fn send_new_call(&mut self, server_index: usize, tool: &'static str) {
        let request = build_call(&self.servers[server_index], tool, self.history.calls.len());
        let run_id = extract_run_id(&send_expect_ok(request).await.unwrap()).into();
        self.history.calls.push(Call { tool, is_over_mcp: false, run_id });
    }

    async fn retry_call(&self, server_index: usize, rng: &mut Rng) {
        let is_retryable =
            |(_, call): &(usize, &Call)| !call.is_over_mcp && !self.history.pruned_run_ids.contains(&call.run_id);
        let calls: Vec<_> = self.history.calls.iter().enumerate().filter(is_retryable).collect();
        let Some((call_number, call)) = rng.choice(calls) else { return };
        let receipt = send_expect_ok(build_call(&self.servers[server_index], call.tool, call_number)).await.unwrap();
        assert_eq!(extract_run_id(&receipt), call.run_id, "the retry of call {call_number} started another run");
    }

    /// The client then retries on the other server.
    async fn kill_during_call(&mut self, server_index: usize, tool: &'static str, rng: &mut Rng) {
        let server = &self.servers[server_index];
        let kill_server = async {
            tokio::time::sleep(Duration::from_micros(rng.u64(..40_000))).await;
            server.process.send_signal(Signal::KILL);
        };
        let (response, ()) =
            tokio::join!(send_expect_ok(build_call(server, tool, self.history.calls.len())), kill_server);
        self.send_new_call(1 - server_index, tool).await;
        if let Ok(receipt) = response {
            assert_eq!(extract_run_id(&receipt), self.history.calls.last().unwrap().run_id, "a run was lost");
        }
        self.servers[server_index] = TestServer::start(&self.test_dir);
    }

    /// Ends the previous session first: its client either exits or kills it.
    fn call_over_mcp(&mut self, tool: &'static str, rng: &mut Rng) {
        if let Some(session) = self.mcp_session.take().filter(|_| rng.bool()) {
            self.background_processes.push(session.process);
        }
        let session = self.mcp_session.insert(StdioSession::start(&mut self.test_dir.weir_command(&["mcp"])));
        session.send_call(tool, build_input(tool, self.history.calls.len()), json!({"weir/waitMs": 0}));
        let run_id = extract_run_id(&session.read_result()["structuredContent"]).into();
        self.history.calls.push(Call { tool, is_over_mcp: true, run_id });
    }

    /// Renames the flow, which also changes its digest.
    fn edit_and_reload(&mut self) {
        let [old_name, new_name] = [0, 1].map(|offset| format!("name: revision{}\n", self.revision + offset));
        self.revision += 1;
        self.test_dir.write("next.yaml", self.test_dir.read("flow.yaml").replace(&old_name, &new_name));
        fs::rename(self.test_dir.join("next.yaml"), self.test_dir.join("flow.yaml")).unwrap();
        let server_processes = self.servers.iter().map(|server| &server.process);
        for process in server_processes.chain(self.mcp_session.iter().map(|session| &session.process)) {
            process.send_signal(Signal::HUP);
        }
    }

    /// Resumes a failed or cancelled run, which may have a successor already, and sometimes stops the command early.
    async fn resume_run(&mut self, rng: &mut Rng) {
        let mut reports = self.list_runs();
        reports.retain(|report| is_terminal(report) && report["state"] != "completed");
        if rng.u32(..4) > 0 {
            reports.retain(|report| report["resumed_by"].is_null());
        }
        let Some(report) = rng.choice(reports) else { return };
        let process = self.test_dir.spawn_weir(&["resume", extract_run_id(&report)]);
        if let Some(signal) = rng.choice([None, Some(Signal::INT), Some(Signal::KILL)]).flatten() {
            tokio::time::sleep(Duration::from_millis(rng.u64(..150))).await;
            process.send_signal(signal);
        }
        self.background_processes.push(process);
    }

    async fn cancel_run(&mut self, server_index: usize, rng: &mut Rng) {
        let mut reports = self.list_runs();
        reports.retain(|report| !is_terminal(report));
        let Some(report) = rng.choice(reports) else { return };
        let run_id = extract_run_id(&report);
        if rng.bool() {
            let mut command = self.test_dir.weir_command(&["cancel", run_id]);
            CommandOutput::capture(command.env_remove(SECRET_NAME)).assert_exit_code(0);
        } else {
            let request = self.servers[server_index].build_run_request(Method::POST, run_id, "/cancel");
            send_expect_ok(request.header("idempotency-key", "cancel").body(r#"{"api_version": 1}"#)).await.unwrap();
        }
    }

    /// Approves each approval. Repeats a step with an unknown outcome only if the service has not received it.
    async fn answer_waits(&mut self, server_index: usize, reports: &[Json]) {
        for report in reports {
            let run_id = extract_run_id(report);
            for wait in report["waits"].as_array().unwrap() {
                let step = wait["step"].as_str().unwrap();
                let effect_count = count_effects(&self.service.effects(), self.history.find_call_number(run_id), step);
                self.unknown_outcome_count += usize::from(wait["kind"] == "outcome_unknown");
                let request =
                    self.servers[server_index].build_answer(run_id, wait["id"].as_str().unwrap(), effect_count == 0);
                let (status, body) = send_request(request).await;
                // A failure of another step closes an approval.
                assert!(status == 200 || status == 400, "{status}: {body}");
            }
        }
    }

    fn prune_runs(&mut self) {
        let started_at = Instant::now();
        let reports = self.list_runs();
        let summary = self.test_dir.run_json(&["prune", "--older-than", &format!("{}s", RETENTION.as_secs())], 0);
        let is_listing_recent = started_at.elapsed() < RETENTION;
        let remaining_reports = self.list_runs();
        let is_pruned =
            |report: &&Json| remaining_reports.iter().all(|remaining| remaining["run_id"] != report["run_id"]);
        let pruned_reports: Vec<_> = reports.iter().filter(is_pruned).collect();
        assert_eq!(summary["runs"], pruned_reports.len());
        for report in pruned_reports {
            assert!(is_terminal(report) || !is_listing_recent, "an unfinished run was pruned: {report}");
            self.history.pruned_run_ids.push(extract_run_id(report).into());
        }
    }

    fn list_runs(&mut self) -> Vec<Json> {
        let Json::Array(reports) = self.test_dir.run_json(&["runs", "--limit", "1000000"], 0) else { unreachable!() };
        self.history.record_reports(&reports);
        reports
    }

    /// Only answers waits, so a run that no server claims never finishes.
    pub(super) async fn finish_runs_and_check_history(mut self) {
        self.background_processes.clear();
        self.mcp_session = None;
        let mut reports = self.list_runs();
        let mut changed_at = Instant::now();
        while let Some(unfinished) = reports.iter().rfind(|report| !is_terminal(report)) {
            assert!(
                changed_at.elapsed() < STALL_TIMEOUT,
                "stranded: {unfinished}\n{}",
                self.test_dir.read("server.log")
            );
            self.answer_waits(0, &reports).await;
            tokio::time::sleep(Duration::from_millis(100)).await;
            let previous_reports = std::mem::replace(&mut reports, self.list_runs());
            if reports != previous_reports {
                changed_at = Instant::now();
            }
        }
        let effects = self.service.effects();
        self.history.check_runs(&reports, &effects);
        self.history.check_limits(&effects);
        for report in &reports {
            self.test_dir.run_ok(&["verify", extract_run_id(report)]);
        }
        let summary = self.history.format_summary();
        println!("{summary}, {} effects, {} unknown outcomes", effects.len(), self.unknown_outcome_count);
    }
}
