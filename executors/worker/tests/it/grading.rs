//! A worker's verdicts are the local ones.

use rlcore::{BadInput, Case, Checker, Limits, Program, Status, Tests, Toolchains, Verdict};

use crate::clients::{remote, run_body, send, toolchains};
use crate::process::Worker;

/// Each field that a worker might lose decides the verdict on one of these.
async fn verdicts(toolchains: &Toolchains) -> Vec<Verdict> {
    let python = toolchains.executor("python").unwrap();
    let (roomy, mut tight) = (&mut Limits::default(), Limits::default());
    (roomy.seconds, tight.seconds) = (30.0, 0.2);
    let stdio = Tests::Stdio(vec![Case::new("2", "4"), Case::new("3", "6")]);
    let cases = vec![Case::new("[2]", "4"), Case::new("[3]", "6")];
    let calls = Tests::Calls { entry_point: "double".into(), cases };
    let half = Tests::Stdio(vec![Case::new("", "0.5")]);
    let asserts = Tests::Asserts("assert double(2) == 4".into());
    let mut programs = [
        Program::new("print(2 * int(input()))", &stdio, roomy),
        Program::new("def double(n): return n * n", &calls, roomy),
        Program::new("def double(n:", &calls, roomy),
        Program::new("def double(n): raise ValueError('é')", &asserts, roomy),
        Program::new("while True: pass", &stdio, &tight),
        Program::new("print(0.51)", &half, roomy),
        Program::new("    return 2 * n", &asserts, roomy),
        Program::new("print(-2 * int(input()))", &stdio, roomy),
        Program::new("print(hash('a'))", &stdio, roomy),
    ];
    programs[5].float_tolerance = 0.1;
    (programs[6].starter, programs[6].entry_point) = (Some("def double(n):\n"), Some("double"));
    let checker = "def check(input, expected, output): return int(output) == -int(expected)";
    programs[7].checker = Some(Checker::new(checker, python));
    programs[8].seed = 7;
    let mut verdicts = Vec::new();
    for program in &programs {
        let mut verdict = python.run(toolchains.sandbox(), program).await.unwrap();
        assert!(verdict.seconds > 0.0 && verdict.peak_mib > 0.0, "{verdict:?}");
        (verdict.seconds, verdict.cpu_seconds, verdict.peak_mib) = (0.0, 0.0, 0.0);
        verdicts.push(verdict);
    }
    verdicts
}

#[tokio::test]
async fn verdicts_are_the_local_ones_with_no_toolchain_here() {
    let worker = Worker::start(&[]);
    let bare = remote(&[&worker.url], &["executors.python.interpreter=/no/python"]);
    let found = verdicts(&bare).await;
    assert_eq!(found, verdicts(&toolchains(&[]).unwrap()).await);
    use Status::*;
    assert_eq!(
        Vec::from_iter(found.iter().map(|verdict| verdict.status)),
        [Ok, WrongAnswer, CompileError, RuntimeError, Timeout, Ok, Ok, Ok, WrongAnswer]
    );
    assert!(found[2].diagnostics.contains("SyntaxError"));
    assert_eq!(worker.metric("verdicts_total{status=\"ok\"}").await, 4);
}

#[tokio::test]
async fn an_executor_checks_and_runs_programs_on_the_worker() {
    let worker = Worker::start(&[]);
    let client = remote(&[&worker.url], &["executors.python.packages.policy=listed"]);
    let (python, sandbox) = (client.executor("py").unwrap(), client.sandbox());
    client.check("python").await.unwrap();
    assert!(python.describe().await.unwrap().ends_with("on a worker"));
    assert!(sandbox.guards().iter().any(|guard| guard.name == "seccomp" && guard.active));

    let mut limits = Limits::default();
    limits.seconds = 30.0;
    let code = "import sys; print(list(sys.stdin.buffer.read())); sys.exit(3)";
    let ran = python.exec(sandbox, code, b"\0\xff", &limits).await.unwrap();
    assert_eq!((ran.stdout.as_str(), ran.exit_code), ("[0, 255]\n", Some(3)));
    // The worker's own table would provide it.
    let ran = python.exec(sandbox, "import numpy", b"", &limits).await.unwrap();
    assert!(ran.stderr.contains("does not provide `numpy`"), "{ran:?}");

    let cases = Tests::Stdio(vec![Case::new("", "")]);
    let [good, bad] = ["assert 1", "assert ("].map(|source| Tests::Asserts(source.into()));
    assert_eq!(python.find_broken(sandbox, &[&cases, &good]).await.unwrap(), None);
    let broken = python.find_broken(sandbox, &[&cases, &good, &bad]).await.unwrap();
    assert_eq!(broken.unwrap().0, 2);
}

#[tokio::test]
async fn a_broken_task_or_toolchain_is_an_error() {
    let worker = Worker::start(&["--set", "executors.go.toolchain=/no/go"]);
    let (client, limits, none) = (worker.client(), Limits::default(), Tests::Stdio(Vec::new()));
    let program = Program::new("", &none, &limits);
    let error = client.executor("python").unwrap().run(client.sandbox(), &program).await;
    assert!(error.unwrap_err().is::<BadInput>());
    let error = client.check("go").await.unwrap_err();
    assert!(!error.is::<BadInput>() && format!("{error:#}").contains("/no/go"), "{error:#}");

    let mut run = run_body("");
    run["answer"]["language"] = "cobol".into();
    let (status, reply) = send(worker.post("/v1/run", &run)).await;
    assert!(status == 400 && reply.to_string().contains("the worker lacks a language"), "{reply}");
}
