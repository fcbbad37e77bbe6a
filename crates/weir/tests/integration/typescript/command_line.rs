//! Running a Relay package from the command line.

use serde_json::json;

use super::package::TestPackage;

#[test]
fn arguments_are_parsed_as_in_relay() {
    let package = TestPackage::empty();
    package.write(
        "flow/dist/flow.js",
        "import { defineFlow, z } from '@ganderbite/relay-core';
        export default defineFlow({ name: 'echo', steps: {}, output: '${{ values(inputs) }}', input: z.object({
          a: z.string(), b: z.string().default('-'), c: z.number(), d: z.coerce.boolean().default(false),
          e: z.string().catch('caught'), f: z.coerce.string().default('') }) });",
    );
    let cases = [
        ("1 2", json!(["1", "-", 2, false, "caught", ""])),
        ("--c 2 x --d", json!(["x", "-", 2, true, "caught", ""])),
        ("--a=x --a=y=z -2.5 --d false --b true", json!(["y=z", "true", -2.5, false, "caught", ""])),
        ("x 2 --e 7 --f 3.10 --d=0", json!(["x", "-", 2, false, "7", "3.10"])),
        ("--no-worktree x --provider claude-cli 2 --fresh", json!(["x", "-", 2, false, "caught", ""])),
    ];
    for (line, expected) in cases {
        assert_eq!(package.run_package_ok(&Vec::from_iter(line.split(' ')))["output"], expected, "{line}");
    }
    for (line, expected_message) in [("x two", "`c`"), ("x", "required"), ("x 2 --provider other", "claude-cli")] {
        package
            .run_weir(&Vec::from_iter(["run", "./flow"].into_iter().chain(line.split(' '))))
            .assert_exit_code(2)
            .assert_stderr_contains(expected_message);
    }
}

#[test]
fn a_package_shows_its_banner() {
    let package = TestPackage::with_steps("a: ok()");
    let estimates =
        json!({"estimatedCostUsd": {"min": 0.2, "max": 0.8}, "estimatedDurationMin": {"min": 5, "max": 20}});
    package.write("flow/package.json", json!({"relay": estimates}).to_string());
    let banner = "case 0.1.0 (host:write)\n  source    ./flow\n  estimate  $0.20 to $0.80, 5 to 20 min\n";
    package.run_ok(&["run", "./flow"]).assert_stderr_contains(banner);
}
