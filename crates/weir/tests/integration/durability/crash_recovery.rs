//! Repeated `kill -9` of a server under load. Clients record the responses and events that they received, a mock
//! service records the effects, and the two histories are checked afterwards.

use std::{collections::BTreeMap, rc::Rc, time::Duration};

use reqwest::Method;
use rustix::process::Signal;
use serde_json::{Value as Json, json};
use tokio::task::{JoinSet, LocalSet};

use crate::support::{
    Effect, EffectService, TestServer, extract_run_id, is_alive, parse_env_or_default, parse_events, send_expect_ok,
    wait_until_async,
};

const CLIENT_COUNT: usize = 8;

/// One run in four starts a child process that exits only when Weir is killed. Rejecting a retry does not fail the run.
const FLOW: &str = r#"
inputs: { n: integer }
steps:
  - sequence:
      - { id: charge, on_error: continue, POST(${{ inputs.n }}/0-charge) }
      - { id: fetch, idempotent: true, POST(${{ inputs.n }}/1-fetch-large) }
      - { id: each, foreach: [a, b], on_error: continue, POST(${{ inputs.n }}/2-${{ item }}) }
      - id: child
        use: script
        idempotent: true
        when: ${{ inputs.n % 4 == 0 }}
        with:
          env: { N: "${{ inputs.n }}" }
          shell: if ! test -e draining && mkdir "hung/$N"; then sleep 600 & echo $$ $! >> pids; wait; fi
      - { id: delay, use: sleep, with: { for: 2ms } }
      - { id: last, idempotent: true, POST(${{ inputs.n }}/3-last) }
output: { fetched: "${{ split(steps.fetch.output.text, 'x')[0] }}" }
"#;
const EXPECTED_STEP_IDS: [&str; 8] = ["charge", "child", "delay", "each", "each.0", "each.1", "fetch", "last"];

/// The responses and events that a client has received for one call.
#[derive(Default)]
struct CallHistory {
    n: usize,
    run_id: Option<String>,
    events: Vec<Json>,
    processed_event_count: usize,
}

impl CallHistory {
    fn is_terminal(&self) -> bool {
        self.events.last().is_some_and(|event| event["type"] == "run.terminal")
    }

    /// Follows the run from the last received event, and rejects the retry of every step with an unknown outcome.
    async fn follow_run(&mut self, server: &TestServer) -> reqwest::Result<()> {
        let receipt = send_expect_ok(server.build_call(&self.n.to_string(), &json!({"n": self.n}), 0)).await?;
        let run_id = self.run_id.get_or_insert_with(|| extract_run_id(&receipt).into()).clone();
        assert_eq!(extract_run_id(&receipt), run_id, "the acknowledged run of call {} was lost", self.n);
        while !self.is_terminal() {
            let last_sequence = self.events.last().map_or(0, |event| event["sequence"].as_u64().unwrap());
            let request =
                server.build_run_request(Method::GET, &run_id, "/events").header("last-event-id", last_sequence);
            let mut stream = request.send().await?;
            let mut buffer = String::new();
            assert!(stream.status().is_success(), "{}", stream.status());
            loop {
                while let Some(event) = self.events.get(self.processed_event_count) {
                    if let Some(wait) = event["wait_id"].as_str() {
                        send_expect_ok(server.build_answer(&run_id, wait, false)).await?;
                    }
                    self.processed_event_count += 1;
                }
                let Some(bytes) = stream.chunk().await? else { break };
                buffer += str::from_utf8(&bytes).unwrap();
                let complete_frames: String = buffer.drain(..buffer.rfind("\n\n").unwrap_or(0)).collect();
                self.events.extend(parse_events(&complete_frames));
            }
        }
        Ok(())
    }

    async fn check_history(&self, server: &TestServer, effects: &[&Effect]) {
        let n = self.n;
        let run_id = self.run_id.as_ref().unwrap();
        let stored =
            server.build_run_request(Method::GET, run_id, "/events").send().await.unwrap().text().await.unwrap();
        assert_eq!(
            self.events,
            parse_events(&stored).collect::<Vec<_>>(),
            "call {n} missed an event, or received one twice"
        );
        let mut completed_steps: Vec<_> = self.events.iter().filter_map(|event| event["step_id"].as_str()).collect();
        completed_steps.sort_unstable();
        assert_eq!(completed_steps, EXPECTED_STEP_IDS, "call {n}");
        let receipt = send_expect_ok(server.build_run_request(Method::GET, run_id, "")).await.unwrap();
        assert_eq!(receipt["terminal"]["result"], json!({"fetched": format!("{n}/1-fetch-large")}), "{receipt}");

        let extract_stage = |effect: &&Effect| effect.path.split_once('-').unwrap().0.to_owned();
        assert!(effects.iter().map(extract_stage).is_sorted(), "a finished step of call {n} ran again: {effects:?}");
        let filter_by_step =
            |step: &str| effects.iter().filter(|effect| effect.path.ends_with(step)).collect::<Vec<_>>();
        for calls in [filter_by_step("-large"), filter_by_step("-last")] {
            assert!(
                !calls.is_empty() && calls.iter().all(|call| call.idempotency_key == calls[0].idempotency_key),
                "call {n}: {effects:?}"
            );
        }
        let counts = ["-charge", "-a", "-b"].map(|step| filter_by_step(step).len());
        assert!(counts.iter().all(|count| *count <= 1), "call {n} had an effect twice: {effects:?}");
        assert!(
            counts.iter().sum::<usize>() + self.count_unknown_outcomes() >= 3,
            "call {n} omitted an effect: {effects:?}"
        );
    }

    fn count_unknown_outcomes(&self) -> usize {
        self.events.iter().filter(|event| event["type"] == "human.required").count()
    }
}

/// Sends calls in sequence until the server is killed. With `is_draining`, only completes the current call.
async fn run_client(server: Rc<TestServer>, mut calls: Vec<CallHistory>, is_draining: bool) -> Vec<CallHistory> {
    while let Some(call) = calls.last_mut()
        && call.follow_run(&server).await.is_ok()
        && !is_draining
    {
        let n = call.n + CLIENT_COUNT + 1;
        calls.push(CallHistory { n, ..CallHistory::default() });
    }
    calls
}

fn spawn_clients(
    server: &Rc<TestServer>,
    clients: Vec<Vec<CallHistory>>,
    is_draining: bool,
) -> JoinSet<Vec<CallHistory>> {
    let mut tasks = JoinSet::new();
    for calls in clients {
        tasks.spawn_local(run_client(server.clone(), calls, is_draining));
    }
    tasks
}

async fn kill_repeatedly_and_check_histories(kill_count: u64) {
    let service = EffectService::start();
    let test_dir = service.create_test_dir(FLOW);
    test_dir.write("hung/.keep", "");
    let mut rng = fastrand::Rng::with_seed(kill_count);
    let mut orphan_count = 0;
    let mut clients: Vec<_> = (1..=CLIENT_COUNT).map(|n| vec![CallHistory { n, ..CallHistory::default() }]).collect();
    for _ in 0..kill_count {
        // Also kill some servers during startup and recovery.
        if rng.u32(..8) == 0 {
            let _starting = TestServer::spawn_process(&test_dir);
            tokio::time::sleep(Duration::from_micros(rng.u64(..40_000))).await;
        }
        let server = Rc::new(TestServer::start(&test_dir));
        let tasks = spawn_clients(&server, clients, false);
        // Counting effects instead of time distributes the kills over the steps at any machine speed.
        let kill_threshold = service.effect_count() + rng.usize(..30);
        let progress = wait_until_async("the kill is due", async || {
            service.effect_count() >= kill_threshold || test_dir.read("pids").lines().count() > 3
        });
        let _ = tokio::time::timeout(Duration::from_secs(2), progress).await;
        server.process.send_signal(Signal::KILL);
        clients = tasks.join_all().await;
        drop(server);
        wait_until_async("every child process exits", async || !test_dir.read("pids").split_whitespace().any(is_alive))
            .await;
        orphan_count += test_dir.read("pids").lines().count();
        test_dir.write("pids", "");
    }
    test_dir.write("draining", "");
    let server = Rc::new(TestServer::start(&test_dir));
    let draining = tokio::time::timeout(Duration::from_secs(120), spawn_clients(&server, clients, true).join_all());
    let calls: Vec<_> = draining.await.expect("every run completes").into_iter().flatten().collect();

    let effects = service.effects();
    let mut by_call = BTreeMap::<usize, Vec<_>>::new();
    for effect in &effects {
        by_call.entry(effect.path.split('/').next().unwrap().parse().unwrap()).or_default().push(effect);
    }
    for call in &calls {
        call.check_history(&server, &by_call[&call.n]).await;
    }
    let journal = rusqlite::Connection::open(test_dir.join(".weir/weir.db")).unwrap();
    assert_eq!(journal.query_row("PRAGMA integrity_check", [], |row| row.get(0)), Ok("ok".to_owned()));
    assert_eq!(journal.query_row("SELECT count(*) FROM runs", [], |row| row.get(0)), Ok(calls.len() as i64));
    let unknown_count: usize = calls.iter().map(CallHistory::count_unknown_outcomes).sum();
    println!(
        "{kill_count} kills, {} runs, {} effects, {unknown_count} unknown outcomes, {orphan_count} orphans killed",
        calls.len(),
        effects.len()
    );
    assert!(unknown_count > 0, "no kill interrupted a step");
}

#[tokio::test]
async fn repeated_server_kills_lose_no_run_and_duplicate_no_effect() {
    LocalSet::new().run_until(kill_repeatedly_and_check_histories(parse_env_or_default("WEIR_KILLS", 12))).await;
}
