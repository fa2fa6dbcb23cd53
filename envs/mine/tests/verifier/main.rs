//! The tests of the Python programs that mined tasks carry.
#![cfg(target_os = "linux")]

use std::process::Command;

fn discover(pattern: &str) {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/verifier");
    let arguments = ["-B", "-m", "unittest", "discover", "-s", folder, "-p", pattern];
    let output = Command::new("python3").args(arguments).output().unwrap();
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(said.ends_with("\nOK\n") && !said.contains("Ran 0 tests"), "{said}");
}

#[test]
#[ignore = "needs the test runners; scripts/test.sh runs it"]
fn each_runners_results_are_read() {
    discover("test_runtime*.py");
}

#[test]
#[ignore = "needs real diffs; scripts/test.sh runs it"]
fn the_diff_reward_equals_difflibs() {
    discover("test_diff*.py");
}
