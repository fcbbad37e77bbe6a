//! Delays every `fsync`, and checks that each dependent action is delayed too. A slow machine only lengthens the
//! intervals.

use std::time::{Duration, Instant};

use serde_json::json;

use crate::support::{EffectService, TestServer, extract_run_id, require_tool_path, send_expect_ok};

const SYNC_DELAY: Duration = Duration::from_millis(150);

#[tokio::test]
async fn effects_and_responses_wait_for_fsync() {
    let Some(strace) = require_tool_path("WEIR_TEST_STRACE") else { return };
    let service = EffectService::start();
    let test_dir = service.create_test_dir(
        "
steps:
  - sequence:
      - { id: first, POST(first) }
      - { id: second, POST(large) }
      - { id: third, POST(third) }
      - { id: gate, use: approve, with: { message: go } }
      - { id: last, POST(last) }",
    );
    // Creates the schema first, so that its syncs are not delayed.
    drop(TestServer::start(&test_dir));
    let inject = format!("inject=fsync,fdatasync:delay_enter={}ms", SYNC_DELAY.as_millis());
    let tracer =
        [&strace, "-D", "-f", "--seccomp-bpf", "-qq", "-o", "trace", "-e", "trace=fsync,fdatasync", "-e", &inject];
    let server = TestServer::start_wrapped(&test_dir, &tracer);

    let called_at = Instant::now();
    let receipt = send_expect_ok(server.build_call("k", &json!({}), 0)).await.unwrap();
    let acknowledged_at = Instant::now();
    assert_eq!(server.call_and_wait("k", json!({})).await["state"], "parked");
    let parked_at = Instant::now();
    send_expect_ok(server.build_answer(extract_run_id(&receipt), "gate", true)).await.unwrap();
    let answered_at = Instant::now();
    assert_eq!(server.call_and_wait("k", json!({})).await["state"], "completed");
    let completed_at = Instant::now();

    let effect_times: Vec<_> = service.effects().iter().map(|effect| effect.received_at).collect();
    let intervals = [
        ("a call and its acknowledgement", acknowledged_at - called_at, 1),
        ("a call and its first effect", effect_times[0] - called_at, 1),
        ("one effect and the next", effect_times[1] - effect_times[0], 1),
        (
            "a blob (its contents, its directory entry, the journal) and the next effect",
            effect_times[2] - effect_times[1],
            3,
        ),
        ("an effect and the receipt of the parked run", parked_at - effect_times[2], 1),
        ("an answer and its acknowledgement", answered_at - parked_at, 1),
        ("an answer and the effect that it allows", effect_times[3] - parked_at, 1),
        ("the last effect and the receipt", completed_at - effect_times[3], 1),
    ];
    for (description, interval, sync_count) in intervals {
        println!("{interval:.0?} between {description}");
        assert!(interval >= SYNC_DELAY * sync_count, "only {interval:?} passed between {description}");
    }
}
