//! The `script` tool's sandbox.

#![cfg(target_os = "linux")]

use crate::support::{MockServer, TestDir, build_response};

/// Runs each command of `cases` in `sandbox`, and asserts that it succeeds only if it is allowed.
fn assert_sandbox_access(sandbox: &str, cases: &[(&str, bool)]) {
    let commands = serde_json::to_string(&cases.iter().map(|(command, _)| command).collect::<Vec<_>>()).unwrap();
    let flow = format!(
        "steps:
  - id: s
    use: script
    foreach: {commands}
    with: {{ run: [bash], stdin: '${{{{ item }}}}', ok_codes: any, sandbox: {sandbox} }}
output: ${{{{ steps.s.output }}}}"
    );
    let output = create_test_dir(&flow).run_flow(&[]).expect_output();
    for (index, (command, is_allowed)) in cases.iter().enumerate() {
        assert_eq!(output[index]["exit_code"] == 0, *is_allowed, "{sandbox}: {command}: {}", output[index]);
    }
}

fn create_test_dir(flow: &str) -> TestDir {
    TestDir::with_flow(flow)
        .with_file("in/a", "needle")
        .with_file("out/b", "b")
        .with_file("private", "p")
        .with_env("AMBIENT", "a")
}

#[test]
fn only_listed_paths_can_be_read_or_written() {
    let cases = [
        ("cat in/a", true),
        ("echo x > out/new && mv out/new out/moved && rm out/b", true),
        ("echo x > $TMPDIR/t && echo x > $RELAY_RUN_DIR/t && cat $RELAY_INPUT_JSON && ls $RELAY_FLOW_DIR", true),
        ("cat private", false),
        ("ln -s ../private out/link; cat out/link", false),
        ("echo x >> in/a", false),
        ("truncate -s 0 in/a", false),
        ("touch new", false),
        ("touch $RELAY_FLOW_DIR/new", false),
        ("ls $RELAY_RUN_DIR/..", false),
        ("printenv AMBIENT", false),
    ];
    assert_sandbox_access("{ read: [in], write: [out] }", &cases);
    assert_sandbox_access("{ read: [in] }", &[("chmod 777 in/a", false), ("cat in/a", true)]);
}

/// Commands that change the metadata of the file `FILE`, with the system calls that common programs use.
const METADATA_COMMANDS: [&str; 8] = [
    "chmod 777 FILE",
    "chown --reference FILE FILE",
    "chown -h --reference FILE FILE",
    "touch -c FILE",
    "touch -h -d 2001-02-03 FILE",
    "chmod 777 /dev/fd/3 3< FILE",
    "ln -s $PWD/FILE $TMPDIR/link && chmod 777 $TMPDIR/link",
    "perl -e 'open F, q{<}, q{FILE} and chmod 0777, *F and utime 1, 2, *F or exit 1'",
];

#[test]
fn metadata_can_be_changed_only_in_writable_paths() {
    let assert_metadata_access = |sandbox: &str, files: &[(&str, bool)]| {
        let commands = files.iter().flat_map(|(file, is_allowed)| {
            METADATA_COMMANDS.map(|command| (command.replace("FILE", file), *is_allowed))
        });
        let commands: Vec<_> = commands.collect();
        let cases: Vec<_> = commands.iter().map(|(command, is_allowed)| (&**command, *is_allowed)).collect();
        assert_sandbox_access(sandbox, &cases);
    };
    assert_metadata_access(
        "{ read: [in], write: [out] }",
        &[("out/b", true), ("out", true), ("in/a", false), ("out/../private", false), (".weir", false), (".", false)],
    );
    assert_metadata_access("{ read: [.] }", &[("in/a", false), (".weir", false)]);
    assert_metadata_access("{ write: [.] }", &[("in/a", true), (".weir", false), (".weir/.gitignore", false)]);
    let cases = [
        ("chattr +A in/a", false),
        ("chmod --reference /dev/null /dev/null", false),
        ("chmod 700 $RELAY_FLOW_DIR", false),
        ("ln in/a out/hard_link", false),
    ];
    assert_sandbox_access("{ read: [in], write: [out] }", &cases);
}

#[test]
fn common_programs_preserve_metadata_in_writable_paths() {
    let script = "set -e; cd $(mktemp -d -p DIRECTORY); mkdir source copy
        echo 'exit 0' > source/tool; chmod 750 source/tool; source/tool; ln -s tool source/link
        touch -d @1000.5 source/tool; touch -h -d @2000 source/link
        cp -a source archived; tar c source | tar x -C copy
        test $(stat -c %a,%.1Y archived/tool) = 750,1000.5
        test $(stat -c %a,%Y copy/source/tool) = 750,1000
        test $(stat -c %Y copy/source/link) = 2000
        git init -q; git add source; git -c user.name=a -c user.email=a@b commit -qm message";
    for (sandbox, directory) in [("{ write: [out] }", "out"), ("{ write: [.] }", "$RELAY_RUN_DIR"), ("{}", "$TMPDIR")] {
        assert_sandbox_access(sandbox, &[(&script.replace("DIRECTORY", directory), true)]);
    }
}

#[test]
fn the_state_directory_is_inaccessible_inside_an_allowed_directory() {
    let cases = [
        ("cat private && ls", true),
        ("grep -rs 'SQLite format 3' .weir --include '*.db' --include '*.sqlite*'", false),
        ("cd $RELAY_RUN_DIR && grep -rs 'SQLite format 3' ../.. --include '*.db' --include '*.sqlite*'", false),
        ("touch .weir/new", false),
        ("mv .weir moved", false),
        ("touch $RELAY_FLOW_DIR/new", false),
        ("echo x > $RELAY_RUN_DIR/t", true),
    ];
    assert_sandbox_access("{ read: [.] }", &cases);
    assert_sandbox_access("{ write: [.] }", &cases);
    let unconfined =
        create_test_dir(&format!("steps: [{{ id: s, use: script, with: {{ shell: \"{}\" }} }}]", cases[1].0));
    unconfined.run_flow(&[]).expect_output();
}

#[test]
fn the_parent_of_the_state_directory_is_writable_only_with_mount_namespaces() {
    let is_allowed =
        std::process::Command::new("unshare").args(["-Urm", "true"]).status().is_ok_and(|status| status.success());
    if is_allowed {
        assert_sandbox_access(
            "{ write: [.] }",
            &[("grep -r needle .", true), ("mkdir new && sed -i s/p/q/ private", true)],
        );
    } else {
        let flow = "steps: [{ id: s, use: script, with: { run: [touch, new], sandbox: { write: [.] } } }]";
        create_test_dir(flow).run_flow(&[]).assert_failed("exit_code", "write to a subdirectory");
    }
}

#[test]
fn without_net_no_socket_opens() {
    let server = MockServer::start(|_| build_response(200, &[], ""));
    let port = server.url.rsplit(':').next().unwrap();
    let tcp = format!(": > /dev/tcp/127.0.0.1/{port}");
    let udp = format!(": > /dev/udp/127.0.0.1/{port}");
    for (sandbox, is_allowed) in [("{}", false), ("{ read: [.] }", false), ("{ net: true }", true)] {
        assert_sandbox_access(sandbox, &[(&tcp, is_allowed), (&udp, is_allowed)]);
    }
}

#[test]
fn a_missing_or_protected_path_is_rejected_with_the_cause() {
    for (path, expected_message) in [("missing", "must exist"), (".weir", "Weir's own state")] {
        let flow = format!("steps: [{{ id: s, use: script, with: {{ run: [env], sandbox: {{ read: [{path}] }} }} }}]");
        TestDir::with_flow(&flow).run_flow(&[]).assert_failed("sandbox_unavailable", expected_message);
    }
}

#[test]
fn effects_are_derived_from_the_sandbox() {
    for (sandbox, effect) in
        [("{ read: [.] }", "fs:read"), ("{ net: true }", "host:write"), ("{ write: [.] }", "host:write")]
    {
        let flow = format!("steps: [{{ id: s, use: script, with: {{ run: [env], sandbox: {sandbox} }} }}]");
        let output = TestDir::with_flow(&flow).run_weir(&["inspect", "flow.yaml"]).stdout;
        assert_eq!(
            ["fs:read", "host:write"].into_iter().filter(|name| output.contains(name)).collect::<Vec<_>>(),
            [effect]
        );
    }
}
