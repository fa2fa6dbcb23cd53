//! Several learners, joined by PyTorch's real Gloo.

use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};

use rlcore::Matrices;

use crate::{Port, Project, succeeded};

const PYTHON: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/peers/bin/python");

/// Starts a learner for each of `commands`.
fn start<const N: usize>(project: &Project, port: &Port, commands: [&str; N]) -> [Child; N] {
    let port = port.number.to_string();
    std::array::from_fn(|rank| {
        let mut command = project.command(&format!("{} --set learners.count={N}", commands[rank]));
        command.envs([("RANK", rank.to_string()), ("WORLD_SIZE", N.to_string())]);
        command.envs([("MASTER_ADDR", "127.0.0.1"), ("MASTER_PORT", &port)]);
        command.envs([("GLOO_SOCKET_IFNAME", "lo"), ("TEMPER_LEARNERS__PYTHON", PYTHON)]);
        command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
    })
}

#[test]
#[ignore = "needs scripts/peers.sh"]
fn two_learners_under_torchrun_give_the_gradient_of_one() {
    let project = Project::new();
    // From a fresh adapter, half of the gradient would be 0.
    project.run("train tiny.toml --steps 2 --out start");
    // AdamW's mean is then the gradient itself.
    let train = "train tiny.toml --from start --steps 1 --set train.beta1=0 \
        --set train.max_grad_norm=0 --set train.batch_size=5 --set algorithm.grpo.reduction=token_mean";
    project.run(&format!("{train} --out one"));
    let port = Port::reserve();
    let launch = format!(
        "-I -m torch.distributed.run --no-python --nproc-per-node 2 --master-addr 127.0.0.1 \
         --master-port {}",
        port.number
    );
    let mut torchrun = project.command_of(PYTHON, &launch);
    torchrun.arg(env!("CARGO_BIN_EXE_temper")).args(train.split(' '));
    torchrun.args(["--out", "two", "--set", "learners.count=2"]);
    torchrun.envs([("GLOO_SOCKET_IFNAME", "lo"), ("TEMPER_LEARNERS__PYTHON", PYTHON)]);
    succeeded(torchrun.output().unwrap());
    let [one, two] = ["one", "two"].map(|run| {
        let file = format!("{run}/checkpoints/step-000001/optimizer_mean.safetensors");
        Matrices::read(&project.path(&file)).unwrap()
    });
    tests::assert_matrices_close(&two, &one, 1e-5);
    assert!(one != two, "the sum was taken in the same order, so by one learner");
}

#[test]
#[ignore = "needs scripts/peers.sh"]
fn learners_share_many_updates_and_the_loss_of_one_ends_the_run() {
    let project = Project::new();
    // Each update has two groups, so one of three learners has no work.
    let train = "train tiny.toml --json --profile twice --set train.batch_size=4 \
        --set train.minibatches=2 --set train.staleness=1 --set train.lr=1e-3";
    let alone = project.run(&format!("{} --steps 3 --out one", train.replace(" --json", "")));
    let endless = format!("{train} --steps -1 --out three");
    let port = Port::reserve();
    let [mut first, mut second, third] = start(&project, &port, [endless.as_str(); 3]);
    let rows = BufReader::new(first.stdout.take().unwrap()).lines().take(3).count();
    second.kill().unwrap();
    second.wait().unwrap();
    let [first, third] = [first, third].map(|child| child.wait_with_output().unwrap());
    let said = String::from_utf8_lossy(&first.stderr);
    assert!(rows == 3 && said.contains("the other learners cannot be reached"), "{said}");
    assert_eq!([first.status.code(), third.status.code()], [Some(1); 2]);
    for (alone, shared) in alone.iter().zip(project.log("three", "metrics.jsonl")) {
        for key in ["reward", "loss", "grad_norm", "kl", "entropy", "clip_fraction"] {
            let [alone, shared] = [alone, &shared].map(|row| row[key].as_f64().unwrap());
            assert!((alone - shared).abs() <= 1e-5 * alone.max(1.0), "{key}: {alone}, {shared}");
        }
    }
    project.run("train --out three --resume --steps 1 --set learners.count=1");
}

#[test]
#[ignore = "needs scripts/peers.sh"]
fn learners_that_differ_are_refused() {
    let project = Project::new();
    let commands = ["train tiny.toml --out run", "train tiny.toml --set algorithm.grpo.kl_coef=1"];
    let port = Port::reserve();
    for learner in start(&project, &port, commands) {
        let output = learner.wait_with_output().unwrap();
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(said.contains("differ in their `algorithm.grpo.kl_coef`"), "{said}");
        assert_eq!(output.status.code(), Some(2));
    }
    assert!(!project.path("run").exists());
}

#[test]
fn a_learner_that_cannot_join_says_why() {
    let project = Project::new();
    let train = "train tiny.toml --set learners.count=2 --set learners.python=no-such-python";
    assert!(project.fail(2, train).contains("RANK is not set"));
    for (rank, size, expected) in
        [("0", "3", "WORLD_SIZE is \"3\""), ("2", "2", "from 0 to 1"), ("1", "2", "with PyTorch")]
    {
        let mut command = project.command(train);
        command.envs([("RANK", rank), ("WORLD_SIZE", size)]);
        command.envs([("MASTER_ADDR", "127.0.0.1"), ("MASTER_PORT", "0")]);
        let output = command.output().unwrap();
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(2) && said.contains(expected), "{said}");
    }
}
