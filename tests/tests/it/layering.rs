//! What each crate may not depend on.

use std::process::Command;

fn dependencies(package: &str) -> Vec<String> {
    let mut tree = Command::new(env!("CARGO"));
    let output = tree
        .args(["tree", "--offline", "-e", "normal", "--prefix", "none", "-p", package])
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout)
        .unwrap()
        .lines()
        .filter_map(|line| Some(line.split_once(' ')?.0.into()))
        .collect()
}

#[test]
fn tensors_and_tokenizers_stay_out_of_envs_and_executors() {
    let is_heavy = |name: &String| name.starts_with("burn") || name == "tokenizers";
    assert!(dependencies("models").iter().any(is_heavy));
    for package in ["rlcore", "envs", "executors", "reports", "mine", "hub", "worker", "ray"] {
        assert_eq!(dependencies(package).into_iter().find(is_heavy), None, "{package}");
    }
}
