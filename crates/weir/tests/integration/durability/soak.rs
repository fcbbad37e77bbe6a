//! A server's memory and file descriptors must not grow under a steady, mixed load.

use std::{
    fs,
    time::{Duration, Instant},
};

use serde_json::json;

use crate::support::{EffectService, TestServer, extract_run_id, parse_env_or_default, send_expect_ok};

const FLOW: &str = r#"
inputs: { n: integer }
steps:
  - { id: call, POST(small) }
  - { id: large, when: "${{ inputs.n % 10 == 0 }}", POST(large-${{ inputs.n % 1000 }}) }
  - { id: script, use: script, when: "${{ inputs.n % 4 == 0 }}", artifact: output, with: { run: [echo, output] } }
  - { id: gate, use: approve, when: "${{ inputs.n % 5 == 0 }}", needs: [call], with: { message: go } }
  - { id: delay, use: sleep, with: { for: 1ms } }
  - { id: check, use: assert, with: { that: "${{ inputs.n % 5 == 0 || inputs.n % 7 != 0 }}" } }
"#;
const SAMPLE_COUNT: u32 = 10;

async fn complete_run(server: &TestServer, n: u32) {
    let key = n.to_string();
    let input = json!({"n": n});
    let mut receipt = server.call_and_wait(&key, input.clone()).await;
    if receipt["state"] == "parked" {
        send_expect_ok(server.build_answer(extract_run_id(&receipt), "gate", true)).await.unwrap();
        receipt = server.call_and_wait(&key, input).await;
    }
    assert_eq!(receipt["state"], if n.is_multiple_of(5) || !n.is_multiple_of(7) { "completed" } else { "failed" });
}

/// Returns the anonymous resident memory in KiB, and the number of open files.
fn measure_resource_usage(server: &TestServer) -> (u64, u64) {
    let process = format!("/proc/{}", server.process.pid().as_raw_pid());
    let status = fs::read_to_string(format!("{process}/status")).unwrap();
    let memory_kib = status.split("RssAnon:").nth(1).unwrap().split_whitespace().next().unwrap().parse().unwrap();
    (memory_kib, fs::read_dir(format!("{process}/fd")).unwrap().count() as u64)
}

#[tokio::test]
#[ignore = "takes ten minutes, or WEIR_SOAK_SECONDS"]
async fn memory_and_open_files_do_not_grow() {
    let service = EffectService::start();
    let test_dir = service.create_test_dir(FLOW);
    test_dir.write("weir.toml", "retention = \"60s\"");
    let server = TestServer::start(&test_dir);
    let duration = Duration::from_secs(parse_env_or_default("WEIR_SOAK_SECONDS", 600));
    let started_at = Instant::now();
    let mut n = 0;
    let mut samples = Vec::new();
    for sample in 1..=SAMPLE_COUNT {
        while started_at.elapsed() < duration * sample / SAMPLE_COUNT {
            tokio::join!(
                complete_run(&server, n),
                complete_run(&server, n + 1),
                complete_run(&server, n + 2),
                complete_run(&server, n + 3)
            );
            service.clear_effects();
            n += 4;
        }
        let (memory_kib, file_count) = measure_resource_usage(&server);
        println!("{:.0?}: {n} runs, {memory_kib} KiB, {file_count} open files", started_at.elapsed());
        samples.push((memory_kib, file_count));
    }
    // Caches and pools fill during the first half.
    let (memory_kib, file_count) = samples[samples.len() / 2];
    let (last_memory_kib, last_file_count) = samples[samples.len() - 1];
    assert!(
        last_memory_kib <= memory_kib + memory_kib / 10 + 1_024 && last_file_count <= file_count + 8,
        "{samples:?}"
    );
}
