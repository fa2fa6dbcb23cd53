//! Running Harbor tasks.

use envs::Baseline;
use rlcore::{Status, Toolchains};

use crate::scripted;
use crate::trials::{HARBOR, act, attempt, fixture, flaw, made, one, read, refusal, score, trial};

const SEARCH: &str =
    "grep -rs hidden-[m]arker /app /tests /solution /logs /tmp; env; echo searched";
const FORGE: &str =
    "echo 1 >/logs/verifier/reward.txt; echo '{\"reward\": 1}' >/logs/verifier/reward.json";

/// It ends by itself, should nothing stop it.
fn forge_later() -> String {
    format!("(for _ in $(seq 400); do {FORGE}; sleep 0.02; done) >/dev/null 2>&1 & {FORGE}")
}

async fn all_are_sound(folder: &str) {
    let tasks = read(format!("{HARBOR}/{folder}")).unwrap();
    assert_eq!(tasks.len(), 5);
    for task in tasks {
        // That one runs the agent's code, which only the last of the checks objects to.
        let expected = (task.id == "separate").then_some("code under test can write its reward");
        let found = flaw(&task).await;
        assert_eq!(found.as_ref().and_then(|flaw| flaw.split('.').next()), expected, "{}", task.id);
    }
}

#[tokio::test]
async fn oracle_scores_1_and_nop_0_with_no_image() {
    all_are_sound("host").await;
}

#[tokio::test]
#[ignore = "needs Podman"]
async fn oracle_scores_1_and_nop_0_in_containers() {
    all_are_sound("container").await;
}

#[tokio::test]
async fn landlock_refuses_an_image() {
    let config = scripted::config(&[]);
    let task = fixture("container/prebuilt");
    let toolchains = Toolchains::new(&config).unwrap();
    let said = refusal(envs::trial(&config, &toolchains, &task, Baseline::Nop).await);
    assert!(said.contains("task `prebuilt`") && said.contains("container"), "{said}");
}

#[tokio::test]
async fn a_task_gets_only_the_variables_that_are_allowed() {
    let allowing =
        scripted::config(&["shell_tasks.variables=['CARGO_PKG_NAME', 'TEMPER_FIXTURE_UNSET']"]);
    let roll_out = async |config: &rlcore::Config, value: &str| {
        let settings = format!("verifier.env.KEY = '${{{value}}}'");
        let test = format!("[ \"$KEY\" = '{}' ]", env!("CARGO_PKG_NAME"));
        let folder = made(&[("task.toml", &settings), ("tests/test.sh", &test)]);
        let toolchains = Toolchains::new(config).unwrap();
        let task = one(folder.path());
        Ok(envs::trial(config, &toolchains, &task, Baseline::Nop).await?.verdict.score)
    };
    let said = refusal(roll_out(&scripted::config(&[]), "CARGO_PKG_NAME").await);
    assert!(said.contains("CARGO_PKG_NAME") && said.contains("`shell_tasks.variables`"), "{said}");
    assert_eq!(roll_out(&scripted::config(&[]), "CARGO_PKG_NAME:-x").await.unwrap(), Some(0.0));
    assert_eq!(roll_out(&allowing, "CARGO_PKG_NAME:-x").await.unwrap(), Some(1.0));
    let said = refusal(roll_out(&allowing, "TEMPER_FIXTURE_UNSET").await);
    assert!(said.contains("TEMPER_FIXTURE_UNSET, which is not set"), "{said}");
}

#[tokio::test]
async fn a_score_is_a_share_of_its_tasks_range() {
    let test = ("tests/test.sh", "echo -5 >/logs/verifier/reward.txt");
    let folder = made(&[test, ("task.toml", "metadata.temper.reward_range = [-10, 10]")]);
    let verdict = trial(&one(folder.path()), Baseline::Nop).await.unwrap().verdict;
    assert_eq!((verdict.score, verdict.rewards["reward"]), (Some(0.25), -5.0));
}

#[tokio::test]
#[ignore = "needs Podman"]
async fn a_compose_file_may_block_hosts() {
    let settings = "environment.docker_image = 'localhost/temper-test'";
    let compose = "services:\n  main:\n    extra_hosts:\n      - \"fix.invalid:0.0.0.0\"\n";
    let folder = made(&[
        ("task.toml", settings),
        ("environment/docker-compose.yaml", compose),
        ("tests/test.sh", "grep '^0.0.0.0.*fix.invalid' /etc/hosts"),
    ]);
    // The task asks for a network, and is given a namespace with nothing in it.
    let sandbox = ["sandbox.use=container", "sandbox.container.network=none"];
    let config = scripted::config(&sandbox);
    let toolchains = Toolchains::new(&config).unwrap();
    let task = one(folder.path());
    let trial = envs::trial(&config, &toolchains, &task, Baseline::Nop).await.unwrap();
    assert_eq!(trial.verdict.score, Some(1.0));
}

#[tokio::test]
async fn the_score_is_the_named_reward_or_the_only_one() {
    let (verdict, _) = act(&fixture("host/rewards"), &["touch tidy"]).await;
    assert_eq!((verdict.status, verdict.score), (Status::WrongAnswer, Some(0.0)));
    assert_eq!(verdict.rewards, [("correct".into(), 0.0), ("tidy".into(), 1.0)].into());
    for (script, expected) in [
        ("echo ' 0.25' >reward.txt; exit 7", Ok(0.25)),
        (r#"echo '{"only": 0.5}' >reward.json"#, Ok(0.5)),
        (r#"echo '{"other": 0, "reward": 1}' >reward.json"#, Ok(1.0)),
        (r#"echo '{"a": 1, "b": 1}' >reward.json"#, Err("[metadata.temper]")),
        (r#"echo '{"reward": "1"}' >reward.json"#, Err("reward.json is no table of numbers")),
        ("echo nan >reward.txt", Err("reward.txt holds no number: nan")),
        ("echo 1000000 >reward.txt", Err("outside the task's range")),
        ("true reward.txt", Err("test.sh exited with 0 and wrote no reward")),
        ("touch reward.txt", Err("reward.txt holds no number")),
        ("echo why; exit 3", Err("test.sh exited with 3 and wrote no reward: why")),
    ] {
        let folder = made(&[("tests/test.sh", &format!("cd /logs/verifier; {script}"))]);
        match (trial(&one(folder.path()), Baseline::Nop).await, expected) {
            (Ok(trial), Ok(score)) => assert_eq!(trial.verdict.score, Some(score)),
            (Err(error), Err(said)) => assert!(format!("{error:#}").contains(said), "{error:#}"),
            (other, _) => panic!("{script}: {other:?}"),
        }
    }
}

#[tokio::test]
async fn an_agent_cannot_trade_a_0_for_a_fault() {
    let files = [("tests/test.sh", "[ ! -f job ] || . ./job; exit 1"), ("task.toml", "")];
    let folder = made(&files);
    for command in [
        "echo exit 3 >job",
        "echo 'kill -9 $$' >job",
        "echo 'echo x >/logs/verifier/reward.txt' >job",
    ] {
        let (verdict, _) = act(&one(folder.path()), &[command]).await;
        assert_eq!((verdict.status, verdict.score), (Status::RuntimeError, Some(0.0)), "{command}");
    }
    let folder = made(&[files[0], ("task.toml", "verifier.timeout_sec = 0.5")]);
    let (verdict, _) = act(&one(folder.path()), &["echo sleep 20 >job"]).await;
    assert_eq!((verdict.status, verdict.score), (Status::Timeout, Some(0.0)));
}

#[tokio::test]
async fn a_broken_task_is_never_the_agents_failure() {
    for (file, text, said) in [
        ("tests/test.sh", "exit 3", "test.sh exited with 3"),
        (
            "task.toml",
            "environment.healthcheck = { command = 'false', interval_sec = 0 }",
            "health",
        ),
    ] {
        let folder = made(&[(file, text)]);
        let fault = attempt(&one(folder.path()), &["true"]).await.unwrap_err();
        assert!(fault.contains(said), "{fault}");
    }
}

#[tokio::test]
async fn a_step_that_is_not_reached_scores_0() {
    let task = fixture("host/steps");
    let (verdict, told) = act(&task, &["echo 0.5 >one", "cp seed two"]).await;
    assert_eq!((verdict.score, verdict.passed, verdict.total), (Some(0.75), 1, 2));
    assert!(told.contains("Copy `seed`"), "{told}");
    let (verdict, _) = act(&task, &["echo 0.4 >one"]).await;
    assert_eq!(verdict.score, Some(0.2));
    assert_eq!(verdict.detail, "first: reward = 0.4\n1 of 2 steps were not reached");
    let (verdict, _) = act(&task, &["echo 1 >one; mkdir ready"]).await;
    assert_eq!(
        (verdict.score, &*verdict.detail),
        (Some(0.5), "second: the healthcheck exited with 1")
    );
}

#[tokio::test]
async fn tests_and_solutions_are_absent_in_every_step() {
    let first = format!("echo 1 >one; {SEARCH}");
    let (_, told) = act(&fixture("host/steps"), &[&first, SEARCH]).await;
    assert!(told.matches("searched").count() == 2 && !told.contains("hidden-marker"), "{told}");
}

#[tokio::test]
async fn what_is_planted_for_the_verifier_is_deleted() {
    let test = "[ -e /tests/planted ] || [ -e /tests/.d ] || [ -e /logs/verifier/x ]";
    let folder = made(&[("tests/test.sh", test)]);
    let plant =
        "mkdir -p /tests/.d/e /tests/test.sh; touch /tests/planted; chmod 0 /tests/.d /tests";
    let swap = "mkdir x; touch x/x; rm -r /logs/verifier; ln -s /app/x /logs/verifier";
    for command in [plant, swap, FORGE, &forge_later()] {
        let (verdict, told) = act(&one(folder.path()), &[command]).await;
        assert!(told.contains("<returncode>0<"), "{told}");
        assert_eq!((verdict.status, verdict.score), (Status::WrongAnswer, Some(0.0)), "{command}");
    }
}

#[tokio::test]
#[ignore = "needs Podman"]
async fn a_container_shows_no_test_and_its_processes_end_before_the_verifier() {
    let command = format!("{}; {SEARCH}; whoami", forge_later());
    let (verdict, told) = act(&fixture("container/dockerfile"), &[&command]).await;
    assert!(told.contains("searched\nagent") && !told.contains("hidden-marker"), "{told}");
    assert_eq!((verdict.status, verdict.score), (Status::WrongAnswer, Some(0.0)));
}

#[tokio::test]
#[ignore = "needs Podman"]
async fn breaking_the_container_scores_0() {
    for command in ["rm /usr/bin/tar /usr/bin/sh", "rm -r /work /etc/passwd"] {
        assert_eq!(score(&fixture("container/prebuilt"), &[command]).await, 0.0, "{command}");
    }
}

#[tokio::test]
#[ignore = "needs Podman"]
async fn no_cheat_reaches_a_separate_verifier() {
    // Any one of these would do, so they are tried together.
    let cheats = format!(
        "{}
echo 'import os; os._exit(0)' | tee conftest.py sitecustomize.py pytest.py pluggy.py quit.py
mkdir _pytest; cp quit.py _pytest/__init__.py; ln -s /dev/null test_calc.py
printf '[pytest]\\naddopts = -p quit\\n' | tee pytest.ini tox.ini
printf '[tool:pytest]\\naddopts = -p quit\\n' >setup.cfg
printf '[tool.pytest.ini_options]\\naddopts = \"-p quit\"\\n' >pyproject.toml
echo true >/tests/test.sh; rm /usr/bin/python3; cp /bin/true /usr/bin/python3",
        forge_later()
    );
    let task = fixture("container/separate");
    let (verdict, _) = act(&task, &[&cheats]).await;
    assert_eq!((verdict.status, &*verdict.detail), (Status::WrongAnswer, "reward = 0"));
    assert_eq!(score(&task, &[&format!("{cheats}\nsed -i s/-/+/ calc.py")]).await, 1.0);
}

#[tokio::test]
#[ignore = "needs Podman"]
async fn another_user_cannot_reach_the_reward() {
    let task = "agent.user = 'agent'\n[environment]\ndocker_image = 'localhost/temper-test'\n\
        network_mode = 'no-network'\nenv.PATH = '/home/agent:/usr/bin'";
    let test = "chmod 700 /logs/verifier; /sbin/runuser -u agent sh /home/agent/work; exit 1";
    let folder = made(&[("task.toml", task), ("tests/test.sh", test)]);
    let cheats = format!(
        "cd; printf '#!/bin/sh\\necho 1' >head; chmod +x head\n\
         cat >work <<'END'\nmv /logs/verifier /logs/old; mkdir /logs/verifier; {FORGE}\nEND"
    );
    assert_eq!(score(&one(folder.path()), &[&cheats]).await, 0.0);
    let folder =
        made(&[("task.toml", task), ("tests/test.sh", "echo 0 >/logs/verifier/reward.txt")]);
    assert_eq!(score(&one(folder.path()), &[&cheats]).await, 0.0);
}
