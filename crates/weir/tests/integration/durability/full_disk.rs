//! Commands on a file system with no free bytes: a tmpfs, mounted in the test's own namespace.

use std::{fs::File, process::Command};

use crate::support::{CommandOutput, TestDir, extract_run_id, skip_test, weir_binary};

const FLOW: &str = r#"
inputs: { seed: integer, count: integer, parks: { type: boolean, default: false } }
steps:
  - { id: data, use: set, with: { items: "${{ map(range(inputs.count), n => n + inputs.seed) }}" } }
  - { id: gate, use: approve, when: "${{ inputs.parks }}", needs: [data], with: { message: go } }
  - { id: end, use: set, with: { last: "${{ steps.data.output.items[inputs.count - 1] }}", gate: "${{ steps.gate.status }}" } }
output: ${{ steps.end.output.last }}
"#;

/// Runs the shell commands `script` with an 8 MiB file system at `disk/`, and returns their standard output.
fn run_with_small_disk(test_dir: &TestDir, script: &str) -> Option<String> {
    if !Command::new("unshare").args(["-Urm", "true"]).status().is_ok_and(|status| status.success()) {
        skip_test("mount namespaces are not available");
        return None;
    }
    let script = format!(
        "mkdir disk; mount -t tmpfs -o size=8m tmpfs disk
         weir() {{ \"$0\" \"$@\"; }}
         fill_disk() {{ cat /dev/zero >> disk/filler 2>/dev/null || true; }}
         {script}"
    );
    let mut command = test_dir.build_command("unshare");
    command.args(["-Urm", "sh", "-ec", &script, &weir_binary()]);
    Some(CommandOutput::capture(&mut command).assert_exit_code(0).into_trimmed_stdout())
}

#[test]
fn prune_frees_a_full_disk_and_retains_the_unfinished_run() {
    let cases = [
        // The expired runs have no files, so only the reserve provides space.
        (10, "true"),
        (100_000, "true"),
        (100_000, "rm disk/state/reserve"),
    ];
    for (item_count, setup_command) in cases {
        let test_dir = TestDir::with_flow(FLOW).with_env("WEIR_HOME", "disk/state");
        let script = format!(
            "for seed in 1 2 3; do weir run flow.yaml --seed $seed --count {item_count} >/dev/null; done
             weir run flow.yaml --seed 1 --count {item_count} --parks --format json > parked.json || test $? = 75
             {setup_command}; fill_disk
             weir prune --older-than 0s --format json > pruned.json
             rm disk/filler; cp -r disk/state copy"
        );
        let Some(_) = run_with_small_disk(&test_dir, &script) else { return };
        let test_dir = test_dir.with_env("WEIR_HOME", "copy");
        assert_eq!((test_dir.read_json("pruned.json")["runs"].as_u64(), test_dir.count_runs()), (Some(3), 1));
        assert_eq!(test_dir.join("copy/blobs").read_dir().unwrap().count(), usize::from(item_count > 10));
        let parked = test_dir.read_json("parked.json");
        assert_eq!(test_dir.run_json(&["answer", extract_run_id(&parked), "--yes"], 0)["output"], item_count);
    }
}

#[test]
fn prune_works_if_the_disk_filled_before_the_log_was_checkpointed() {
    let test_dir = TestDir::with_flow(FLOW).with_env("WEIR_HOME", "disk/state").with_file(
        "crash.yaml",
        r#"
name: crash
steps:
  - { id: rows, use: set, foreach: "${{ range(50) }}", with: { text: "${{ join(range(item, 8000)) }}" } }
  - { id: fill, use: script, needs: [rows], with: { shell: "cat /dev/zero > disk/filler || kill -9 $PPID" } }"#,
    );
    let script = "weir run flow.yaml --seed 1 --count 1 >/dev/null
        weir run crash.yaml || test $? = 137
        weir prune --older-than 0s --format json > pruned.json";
    if run_with_small_disk(&test_dir, script).is_some() {
        assert_eq!(test_dir.read_json("pruned.json")["runs"], 1);
    }
}

#[test]
fn commands_that_write_to_a_full_disk_fail_and_leave_no_partial_file() {
    let test_dir = TestDir::with_flow(FLOW);
    test_dir.run_ok(&["run", "flow.yaml", "--seed", "1", "--count", "100000"]);
    let script = "mkdir disk/out; fill_disk
        weir keygen disk/out/key.pem || echo keygen
        weir pack flow.yaml --out disk/out || echo pack
        truncate -s -200K disk/filler
        weir backup disk/out || echo backup
        ls -A disk/out";
    if let Some(output) = run_with_small_disk(&test_dir, script) {
        assert_eq!(output, "keygen\npack\nbackup");
    }
}

#[cfg(target_os = "linux")]
#[test]
fn a_command_fails_if_its_standard_output_cannot_be_written() {
    let test_dir = TestDir::with_flow(FLOW);
    let run_arguments = ["run", "flow.yaml", "--seed", "1", "--count", "1"];
    let summary = test_dir.run_json(&run_arguments, 0);
    let run_id = extract_run_id(&summary);
    test_dir.run_ok(&["keygen", "key.pem"]);
    let commands: [&[&str]; _] = [
        &run_arguments,
        &["export", run_id, "--key", "key.pem"],
        &["compile", "flow.yaml"],
        &["inspect", "flow.yaml"],
        &["logs", run_id],
        &["show", run_id],
        &["runs"],
        &["completions", "bash"],
    ];
    for arguments in commands {
        let full_device = File::options().write(true).open("/dev/full").unwrap();
        CommandOutput::capture(test_dir.weir_command(arguments).stdout(full_device))
            .assert_exit_code(7)
            .assert_stderr_contains("standard output: No space left");
    }
}

#[test]
fn run_exits_with_7_if_a_result_or_an_artifact_does_not_fit() {
    // The disk has room for one copy of the smaller output, and for none of the larger.
    for (byte_count, expected_error) in
        [(4_000_000, "an artifact was not written"), (12_000_000, "cannot store a result")]
    {
        let test_dir = TestDir::with_flow(&format!(
            "steps: [{{ id: make, use: script, artifact: out.txt, with: {{ shell: 'yes {} | head -c {byte_count}' }} }}]",
            "x".repeat(999)
        ))
        .with_env("WEIR_HOME", "disk/state");
        let script = "weir run flow.yaml 2> errors || echo $?; find disk -name out.txt; cp -r disk/state copy";
        let Some(stdout) = run_with_small_disk(&test_dir, script) else { return };
        assert_eq!(stdout, "7");
        assert!(test_dir.read("errors").contains(expected_error), "{}", test_dir.read("errors"));
        let test_dir = test_dir.with_env("WEIR_HOME", "copy");
        test_dir.run_ok(&["resume", "--retry"]);
        let run = test_dir.run_json(&["show"], 0);
        assert_eq!(test_dir.read(run["artifacts"][0]["path"].as_str().unwrap()).len(), byte_count);
    }
}
