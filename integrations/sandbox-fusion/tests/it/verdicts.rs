//! The `sandbox_fusion` sandbox, against a worker, or else the server at `SANDBOX_FUSION_URL`.

use rlcore::{BadInput, Case, Checker, Limits, Program, SandboxSpec, Status, Tests, Toolchains};

use crate::judging::{SUM, judge, sums, toolchains};
use crate::process::{TOKEN_ENV, Worker};

fn start() -> (Toolchains, Option<Worker>) {
    if let Ok(url) = std::env::var("SANDBOX_FUSION_URL") {
        return (toolchains("sandbox_fusion", &format!("urls = [{url:?}]")).unwrap(), None);
    }
    let worker = Worker::start(&[]);
    let table = format!("urls = ['{}/run_code']\ntoken_env = '{TOKEN_ENV}'", worker.url);
    (toolchains("sandbox_fusion", &table).unwrap(), Some(worker))
}

/// Requires the verdict that the local sandbox gives, and that it has this status.
async fn agrees(remote: &Toolchains, language: &str, code: &str, tests: &Tests, status: Status) {
    let local = toolchains("landlock", "").unwrap();
    let (local, remote) =
        (judge(&local, language, code, tests), judge(remote, language, code, tests));
    let [local, remote] = [local.await.unwrap(), remote.await.unwrap()];
    let [wanted, found] = [&local, &remote].map(|v| (v.status, v.passed, v.compiled, v.trivial));
    assert_eq!((found, remote.status), (wanted, status), "{code}\n{remote:?}");
    if language == "python" {
        assert_eq!(remote.detail, local.detail);
    }
}

#[tokio::test]
async fn python_gets_the_local_verdicts() {
    let (fusion, _worker) = start();
    fusion.check("python").await.unwrap();
    for (code, status) in [
        (SUM, Status::Ok),
        ("print(3)", Status::WrongAnswer),
        (
            "import random, sys; print(random.random(), sys.flags.hash_randomization)",
            Status::WrongAnswer,
        ),
        ("print(int(input()))", Status::RuntimeError),
        ("print(input(", Status::CompileError),
        ("input(); b'x' * (700 << 20)", Status::MemoryLimit),
    ] {
        agrees(&fusion, "python", code, &sums(), status).await;
    }
    let garbled = "import os; os.write(2, b'\\xff'); exit(1)";
    let verdict = judge(&fusion, "python", garbled, &sums()).await.unwrap();
    assert_eq!(verdict.status, Status::RuntimeError);
    let cases = vec![Case::new("[1, 2]", "3"), Case::new("[0, 0]", "0"), Case::new("[2, 2]", "4")];
    let calls = Tests::Calls { entry_point: "add".into(), cases };
    for (code, status) in [
        ("def add(a, b):\n    print('noise')\n    return a + b", Status::Ok),
        ("def add(a, b): return a * b", Status::WrongAnswer),
        ("import os\ndef add(a, b): return a + b or os._exit(0)", Status::RuntimeError),
    ] {
        agrees(&fusion, "python", code, &calls, status).await;
    }
}

#[tokio::test]
async fn starters_checkers_and_time_limits_hold() {
    let (fusion, _worker) = start();
    let (python, mut limits) = (fusion.executor("python").unwrap(), Limits::default());
    limits.seconds = 20.0;
    let tests = Tests::Calls { entry_point: "f".into(), cases: vec![Case::new("[4]", "2")] };
    let check = "def check(given, expected, found): return int(found) ** 2 == 4";
    for (body, status) in [("return -2", Status::Ok), ("return n", Status::WrongAnswer)] {
        let mut program = Program::new(body, &tests, &limits);
        (program.starter, program.checker) = (Some("def f(n):"), Some(Checker::new(check, python)));
        assert_eq!(python.run(fusion.sandbox(), &program).await.unwrap().status, status);
    }
    limits.seconds = 0.1;
    let program = Program::new("import time; time.sleep(60)", &tests, &limits);
    assert_eq!(python.run(fusion.sandbox(), &program).await.unwrap().status, Status::Timeout);
}

#[tokio::test]
#[ignore = "needs scripts/toolchains.sh"]
async fn the_other_languages_get_the_local_verdicts() {
    let (fusion, _worker) = start();
    let tests = Tests::Stdio(vec![Case::new("7", "7")]);
    let module = "import fs from 'fs';\nconsole.log(fs.readFileSync(0, 'utf8'))";
    for (language, echo) in [
        ("javascript", "if (require.main === module) process.stdin.pipe(process.stdout)"),
        ("cpp", "#include <cstdio>\nint main() { std::putchar(std::getchar()); }"),
        (
            "go",
            "package main\nimport (\"io\"; \"os\")\nfunc main() { io.Copy(os.Stdout, os.Stdin) }",
        ),
        (
            "rust",
            "fn main() { print!(\"{}\", std::io::read_to_string(std::io::stdin()).unwrap()) }",
        ),
    ] {
        fusion.check(language).await.unwrap();
        agrees(&fusion, language, echo, &tests, Status::Ok).await;
        agrees(&fusion, language, ") (", &tests, Status::CompileError).await;
    }
    agrees(&fusion, "javascript", module, &tests, Status::Ok).await;
    agrees(&fusion, "javascript", "process.stdin.no.such", &tests, Status::RuntimeError).await;
    agrees(&fusion, "cpp", "int main() {}", &tests, Status::WrongAnswer).await;
}

#[tokio::test]
async fn what_it_cannot_judge_is_refused_before_any_request() {
    let fusion = toolchains("sandbox_fusion", "urls = ['http://unused.invalid']").unwrap();
    let calls = Tests::Calls { entry_point: "f".into(), cases: vec![Case::new("[]", "1")] };
    for (language, tests, reason) in [
        ("python", Tests::Asserts("assert f()".into()), "cannot keep assertions"),
        ("go", calls, "only in Python"),
        ("cpp", Tests::Stdio(vec![Case::new("", "x".repeat(65 << 10))]), "over 64 KiB"),
    ] {
        let executor = fusion.executor(language).unwrap();
        let broken = executor.find_broken(fusion.sandbox(), &[&sums(), &tests]).await.unwrap();
        assert!(broken.is_some_and(|(index, why)| index == 1 && why.contains(reason)), "{reason}");
        let error = judge(&fusion, language, "", &tests).await.unwrap_err();
        assert!(error.is::<BadInput>() && error.to_string().contains(reason), "{error:#}");
    }
    let error = fusion.check("csharp").await.unwrap_err();
    assert!(error.is::<BadInput>() && error.to_string().contains("cannot judge csharp"));
    let error = fusion.sandbox().check(&SandboxSpec::default()).await.unwrap_err();
    assert!(error.is::<BadInput>() && error.to_string().contains("no workspace"));
    for (table, reason) in [
        ("", "`urls` is empty"),
        ("concurrency = 0", "`concurrency` is 0"),
        ("token_env = 'not a name'", "`token_env` must be the name"),
    ] {
        let error = toolchains("sandbox_fusion", table).err().unwrap();
        assert!(format!("{error:#}").contains(reason), "{error:#}");
    }
}
