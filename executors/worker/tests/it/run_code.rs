//! The worker's `/run_code`.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rlcore::Json;
use serde_json::json;

use crate::process::{TOKEN, Worker, python};

async fn post(worker: &Worker, token: &str, body: &Json) -> (u16, Json) {
    let client = reqwest::Client::builder().no_proxy().build().unwrap();
    let post = client.post(format!("{}/run_code", worker.url)).bearer_auth(token).json(body);
    let response = post.send().await.unwrap();
    (response.status().as_u16(), response.json().await.unwrap())
}

async fn run(worker: &Worker, language: &str, code: &str, mut body: Json) -> Json {
    (body["language"], body["code"]) = (language.into(), code.into());
    body.as_object_mut().unwrap().entry("compile_timeout").or_insert(120.into());
    let (status, reply) = post(worker, TOKEN, &body).await;
    assert_eq!(status, 200, "{reply}");
    reply
}

/// The overall status, and the status and return code of each stage.
fn outline(reply: &Json) -> Json {
    let stage = |name: &str| match &reply[name] {
        Json::Null => Json::Null,
        stage => json!([stage["status"], stage["return_code"]]),
    };
    json!([reply["status"], stage("compile_result"), stage("run_result")])
}

fn text<'a>(reply: &'a Json, pointer: &str) -> &'a str {
    reply.pointer(pointer).and_then(Json::as_str).unwrap_or_else(|| panic!("{reply}"))
}

#[tokio::test]
#[ignore = "needs scripts/toolchains.sh"]
async fn each_language_has_the_stages_that_sandbox_fusion_gives_it() {
    let worker = Worker::start(&[]);
    let cpp = "#include <cstdio>\nint main() { std::putchar(std::getchar()); }";
    let go = "package main\nimport (\"io\"; \"os\")\nfunc main() { io.Copy(os.Stdout, os.Stdin) }";
    let rust = "fn main() { print!(\"{}\", std::io::read_to_string(std::io::stdin()).unwrap()) }";
    for (language, echo, is_compiled) in [
        ("python", "print(input(), end='')", false),
        ("nodejs", "process.stdin.pipe(process.stdout)", false),
        ("csharp", "Console.Write(Console.ReadLine());", false),
        ("bash", "cat", false),
        ("cpp", cpp, true),
        ("go", go, true),
        ("rust", rust, true),
    ] {
        let reply = run(&worker, language, echo, json!({ "stdin": "7" })).await;
        let built = is_compiled.then(|| json!(["Finished", 0]));
        assert_eq!(outline(&reply), json!(["Success", built, ["Finished", 0]]), "{reply}");
        assert_eq!(text(&reply, "/run_result/stdout"), "7");
        assert_eq!(text(&reply, "/run_result/stderr"), "");

        let reply = run(&worker, language, ") (", json!({})).await;
        let [failed, absent] = [["compile_result", "run_result"], ["run_result", "compile_result"]]
            [usize::from(!is_compiled)];
        assert_eq!((&reply["status"], &reply[absent]), (&json!("Failed"), &Json::Null), "{reply}");
        assert!(reply[failed]["return_code"].as_i64().unwrap() > 0, "{reply}");
        assert_ne!(text(&reply, &format!("/{failed}/stderr")), "", "{reply}");
    }
}

#[tokio::test]
#[ignore = "needs scripts/toolchains.sh"]
async fn failures_and_limits_are_the_programs_own() {
    let worker = Worker::start(&[]);
    let failed = |status: &str, code: Json| json!(["Failed", null, [status, code]]);
    let reply = run(&worker, "python", "int a = 1", json!({})).await;
    assert!(text(&reply, "/run_result/stderr").contains("SyntaxError: invalid syntax"));
    let reply = run(&worker, "python", "assert 1 == 2", json!({})).await;
    assert_eq!(outline(&reply), failed("Finished", 1.into()));
    assert!(text(&reply, "/run_result/stderr").contains("AssertionError"));
    let reply = run(&worker, "python", "import os; os.abort()", json!({})).await;
    assert_eq!(outline(&reply), failed("Finished", (-6).into()));

    let sleep = "import time; time.sleep(60)";
    let reply = run(&worker, "python", sleep, json!({ "run_timeout": 0.2 })).await;
    assert_eq!(outline(&reply), failed("TimeLimitExceeded", Json::Null));
    let slow = "#include <regex>\nint main() { std::regex(\"a\"); }";
    let reply = run(&worker, "cpp", slow, json!({ "compile_timeout": 0.05 })).await;
    assert_eq!(outline(&reply), json!(["Failed", ["TimeLimitExceeded", null], null]));

    let hungry = "print(len(b'x' * (150 << 20)))";
    for (mib, status) in [(64, "Failed"), (400, "Success"), (-1, "Success")] {
        let reply = run(&worker, "python", hungry, json!({ "memory_limit_MB": mib })).await;
        assert_eq!(reply["status"], status, "{mib}: {reply}");
    }
    let reply = run(&worker, "python", "print('x' * (2 << 20))", json!({})).await;
    assert_eq!(reply["status"], "Failed");
    assert_ne!(reply["run_result"]["return_code"], 0);
    assert!(text(&reply, "/run_result/stderr").contains("printed more than 1024 KiB"));
}

#[tokio::test]
#[ignore = "needs scripts/toolchains.sh"]
async fn files_go_in_and_come_out() {
    let worker = Worker::start(&[]);
    let outside = tempfile::NamedTempFile::new().unwrap();
    let code = format!(
        "import os, helper\n\
         open('a.txt', 'w').write(helper.WORD + open('dir/b').read())\n\
         open('large', 'w').truncate(17 << 20)\n\
         os.symlink({:?}, 'link')",
        outside.path()
    );
    let files = json!({
        "helper.py": STANDARD.encode("WORD = 'one '"), "./dir/b": STANDARD.encode("two"), "c": null,
    });
    let asked = json!({ "files": files, "fetch_files": ["./a.txt", "c", "dir", "large", "link"] });
    let reply = run(&worker, "python", &code, asked).await;
    assert_eq!(reply["status"], "Success", "{reply}");
    assert_eq!(reply["files"], json!({ "./a.txt": STANDARD.encode("one two") }));
    assert!(text(&reply, "/message").starts_with("\"large\" is left out"));

    let files = json!({ "files": { "code.h": STANDARD.encode("#define CODE 5") } });
    let reply =
        run(&worker, "cpp", "#include \"code.h\"\nint main() { return CODE; }", files).await;
    assert_eq!(outline(&reply), json!(["Failed", ["Finished", 0], ["Finished", 5]]));
}

#[tokio::test]
async fn bad_requests_are_refused_with_the_reason() {
    let (worker, folder) = (Worker::start(&[]), tempfile::tempdir().unwrap());
    let outside = folder.path().join("x").display().to_string();
    for (change, reason) in [
        (json!({ "language": "java" }), "Valid: python, cpp, nodejs, go, rust, csharp, bash"),
        (json!({ "code": null }), "expected a string"),
        (json!({ "run_timeout": 0 }), "`run_timeout` is 0"),
        (json!({ "compile_timeout": 1e9 }), "`compile_timeout` is 1000000000"),
        (json!({ "memory_limit_MB": i64::MAX }), "`memory_limit_MB` is"),
        (json!({ "files": { "a/../../x": "" } }), "not a path inside the workspace"),
        (json!({ "files": { &outside: "" } }), "not a path inside the workspace"),
        (json!({ "fetch_files": [&outside] }), "not a path inside the workspace"),
        (json!({ "fetch_files": [".."] }), "not a path inside the workspace"),
        (json!({ "files": { "a": "?" } }), "\"a\" is not in base64"),
        (json!({ "files": { "a": "", "a/b": "" } }), "both as a file and as a folder"),
        (json!({ "files": { "main.py": "" } }), "needs the name \"main.py\""),
    ] {
        let mut body = json!({ "language": "python", "code": "" });
        body.as_object_mut().unwrap().extend(change.as_object().unwrap().clone());
        let (status, reply) = post(&worker, TOKEN, &body).await;
        assert!(status == 422 && text(&reply, "/detail").contains(reason), "{change}: {reply}");
    }
    assert_eq!(post(&worker, "wrong", &json!({ "language": "python", "code": "" })).await.0, 401);
}

#[tokio::test]
async fn a_missing_toolchain_is_a_sandbox_error() {
    let worker = Worker::start(&["--set", "executors.python.interpreter=no-such-python"]);
    let reply = run(&worker, "python", "", json!({})).await;
    assert_eq!(outline(&reply), json!(["SandboxError", null, null]));
    assert!(text(&reply, "/message").contains("no-such-python"));
}

#[test]
#[ignore = "needs scripts/bridges.sh"]
fn the_clients_of_sandbox_fusion_and_verl_understand_it() {
    let worker = Worker::start(&[]);
    let url = worker.url.replace("://", &format!("://temper:{TOKEN}@"));
    let mut python = std::process::Command::new(python());
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/it/run_code_clients.py");
    python.arg("-I").arg(script).arg(url).env("no_proxy", "*");
    let output = python.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let expected = json!({
        "summaries": ["Success", "RunFailed", "RunTimeout", "CompileFailed"],
        "fetched": "ABC",
        "results": [true, false, -2, -3, -4],
        "scores": [0.5, 1.0, 0.5],
    });
    assert_eq!(serde_json::from_slice::<Json>(&output.stdout).unwrap(), expected);
}
