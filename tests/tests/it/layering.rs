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
    let integrations = ["endpoint", "http", "hub", "kubernetes", "modal", "model-servers", "ray"];
    let prefixed = integrations.into_iter().chain(["report", "sandbox-fusion"]);
    let plain = ["rlcore", "envs", "executors", "mine", "worker"].map(String::from);
    for package in prefixed.map(|name| format!("temper-{name}")).chain(plain) {
        assert_eq!(dependencies(&package).into_iter().find(is_heavy), None, "{package}");
    }
}

#[test]
fn http_and_kubernetes_stay_in_the_crates_that_need_them() {
    assert!(dependencies("temper-kubernetes").contains(&"kube".into()));
    for (package, unwanted) in [("rlcore", "reqwest"), ("envs", "axum"), ("worker", "kube")] {
        assert!(!dependencies(package).contains(&unwanted.into()), "{package}");
    }
}
