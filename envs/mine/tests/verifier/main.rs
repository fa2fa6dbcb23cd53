//! The tests of the Python programs that mined tasks carry.
#![cfg(target_os = "linux")]

use std::process::Command;
use std::{fs, thread};

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/verifier");

fn discover(pattern: &str) {
    let arguments = ["-B", "-m", "unittest", "discover", "-s", FOLDER, "-p", pattern];
    let output = Command::new("python3").args(arguments).output().unwrap();
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(said.ends_with("\nOK\n") && !said.contains("Ran 0 tests"), "{said}");
}

#[test]
#[ignore = "needs the test runners"]
fn each_runners_results_are_read() {
    let names = fs::read_dir(FOLDER).unwrap().map(|entry| entry.unwrap().file_name());
    let mut names = Vec::from_iter(names.map(|name| name.into_string().unwrap()));
    names.retain(|name| name.starts_with("test_runtime") && name.ends_with(".py"));
    assert!(!names.is_empty());
    // unittest runs one test at a time, so each file has a process of its own.
    thread::scope(|scope| {
        for name in &names {
            scope.spawn(move || discover(name));
        }
    });
}

#[test]
#[ignore = "needs real diffs"]
fn the_diff_reward_equals_difflibs() {
    discover("test_diff*.py");
}
