//! What the `single_turn` env asks, and what it has graded.

use rlcore::{Json, Message, Sampling, Seed, Status, Task};
use serde_json::json;

use crate::fakes::{ADD, SUM, config, refusal, roll_out, runner, task};

/// The language that `reply` ran as, and its code.
async fn graded(task: &Task, reply: &str) -> (String, String) {
    let verdict = roll_out(&[], task, reply).await.verdict.unwrap();
    let program: Json = serde_json::from_str(&verdict.detail).unwrap();
    (verdict.language.unwrap(), program["code"].as_str().unwrap().into())
}

#[tokio::test]
async fn the_default_prompt_is_the_baselines() {
    let trace = roll_out(&[], &task(ADD), "x").await;
    let asked = Message::user("Write add. Reply with only the code.");
    assert_eq!(trace.messages, [asked, Message::assistant("x")]);
    assert_eq!((trace.role.as_str(), trace.turns().count()), ("solver", 1));
}

#[tokio::test]
async fn the_prompt_settings_apply_and_task_text_stays_text() {
    let settings = ["prompt.system=Be brief.", "prompt.template={language}: {prompt} {other}"];
    let mut task = task(SUM);
    task.prompt = "Print {language} and {prompt}.".into();
    let asked = Message::user("python or go: Print {language} and {prompt}. {other}");
    let system = Message::new("system", "Be brief.");
    assert_eq!(roll_out(&settings, &task, "").await.messages[..2], [system, asked]);
    task.spec["language"] = "golang".into();
    assert!(roll_out(&settings, &task, "").await.messages[1].content.starts_with("go: "));
}

#[tokio::test]
async fn ready_messages_are_sent_as_they_are_with_one_system_message() {
    let settings = ["prompt.system=Ours"];
    let mut task = task(SUM);
    task.messages = vec![Message::user("Hi")];
    let sent = roll_out(&settings, &task, "").await.messages;
    assert_eq!(sent[..2], [Message::new("system", "Ours"), Message::user("Hi")]);
    task.messages.insert(0, Message::new("system", "Theirs"));
    assert_eq!(roll_out(&settings, &task, "").await.messages[..2], task.messages);
}

#[tokio::test]
async fn a_draft_is_not_graded() {
    let reply = "```python\nprint(1)\n```\nNo, rather:\n```python\nprint(2)\n```";
    assert_eq!(graded(&task(SUM), reply).await.1, "print(2)\n");
}

#[tokio::test]
async fn a_summary_is_not_graded() {
    for tag in ["text", ""] {
        let reply = format!("```python\nprint(2)\n```\nThis gives:\n```{tag}\nOutput: 2\n```");
        assert_eq!(graded(&task(SUM), &reply).await.1, "print(2)\n");
    }
}

#[tokio::test]
async fn example_usage_is_not_graded_for_calls_or_assertions() {
    let reply = "```python\ndef add(a, b): ...\n```\nExample:\n```python\nprint(add(1, 2))\n```";
    for row in [ADD, r#"{"id":"a","prompt":"p","tests":"assert add(1, 2) == 3"}"#] {
        assert_eq!(graded(&task(row), reply).await.1, "def add(a, b): ...\n");
    }
}

#[tokio::test]
async fn the_tag_picks_the_language_unless_the_task_does() {
    let mut task = task(SUM);
    let both = "```PY\nfirst\n```\n```GoLang\nsecond\n```";
    assert_eq!(graded(&task, both).await, ("go".into(), "second\n".into()));
    assert_eq!(graded(&task, "bare").await, ("python".into(), "bare\n".into()));
    task.spec["language"] = "Python".into();
    assert_eq!(graded(&task, both).await, ("python".into(), "first\n".into()));
    task.spec["language"] = "go".into();
    assert_eq!(graded(&task, "bare").await.0, "go");
}

#[tokio::test]
async fn a_reply_without_code_fails_every_test() {
    for reply in ["", "```python\n```", "```go\nright right\n```", "<think>right right"] {
        let verdict = roll_out(&[], &task(ADD), reply).await.verdict.unwrap();
        assert_eq!((verdict.status, verdict.passed, verdict.total), (Status::NoCode, 0, 2));
    }
}

#[tokio::test]
async fn limits_and_tolerance_reach_the_executor() {
    let settings = ["limits.seconds=7", "env.single_turn.float_tolerance=0.01"];
    let detail = roll_out(&settings, &task(ADD), "x").await.verdict.unwrap().detail;
    assert_eq!(detail, json!({"code": "x\n", "seconds": 7.0, "tolerance": 0.01}).to_string());
    let error = config(&["env.single_turn.float_tolerance=-1"]).err().unwrap();
    insta::assert_snapshot!(refusal(error), @"in `env.single_turn`: `float_tolerance` is -1, but must be at least 0 and below 1");
}

#[tokio::test]
async fn an_outage_is_a_fault_and_not_a_verdict() {
    let played = runner(&[], "outage").episode(&task(ADD), &Sampling::default(), Seed(0)).await;
    assert_eq!(played.unwrap().unwrap_err().message, "the sandbox is down");
}

#[tokio::test]
async fn tasks_that_cannot_be_run_are_refused_ahead() {
    runner(&[], "").check(&[task(ADD), task(SUM)]).await.unwrap();
    let mut messages = String::new();
    for (settings, task) in [
        (&[][..], Task::new("a", "maths", "p", json!(3))),
        (&[], Task::new("a", "code", "p", json!({}))),
        (&[], Task::new("a", "code", "p", json!({"tests": {"stdio": []}}))),
        (&[], task(&ADD.replace("python", "pyton"))),
        (&["executors.use=[]"], task(SUM)),
        (&[], task(&SUM.replace("Sum.", &"long ".repeat(500)))),
    ] {
        messages += &(refusal(runner(settings, "").check(&[task]).await.unwrap_err()) + "\n");
    }
    insta::assert_snapshot!(messages, @r"
    task `a`: the task is of kind `maths`, not `code`. Choose an env that suits `tasks.use`
    task `a`: the spec is not that of a `code` task: missing field `tests`
    task `a`: the task has no tests. Give it at least one
    task `add`: `language`: unknown language `pyton`. Did you mean `python`? Valid: python, go
    task `sum`: no language is enabled. List one in `executors.use`
    task `sum`: its prompt has 2526 tokens, which leaves no room for a completion in the model's context of 2048. Shorten or remove the task
    ");
}

#[tokio::test]
async fn each_group_draws_one_language_by_weight() {
    let mut sampling = Sampling::default();
    sampling.group_size = 2;
    for (weight, expected) in [("3", 280..320), ("0", 0..1)] {
        let runner = runner(&[&format!("executors.go.weight={weight}")], "right");
        let tasks = (0..400).map(|index| (task(SUM), Seed(index))).collect();
        let mut go = 0;
        for group in runner.groups(tasks, &sampling, &|| ()).await.unwrap() {
            let language = group.task.spec["language"].as_str().unwrap();
            go += usize::from(language == "go");
            for (_, trace) in group.traces() {
                assert_eq!(trace.verdict.as_ref().unwrap().language.as_deref(), Some(language));
                let asked = trace.messages[0].content.to_lowercase();
                assert!(asked.starts_with(&format!("sum. write it in {language}.")), "{asked}");
            }
        }
        assert!(expected.contains(&go), "{go}");
    }
    let unlisted = config(&["executors.use=['python']", "executors.go.weight=2"]);
    assert!(refusal(unlisted.err().unwrap()).contains("Add `go` to `executors.use`"));
}

#[tokio::test]
async fn a_task_may_name_a_language_that_is_not_enabled_and_bring_its_own_limits() {
    let mut task = task(ADD);
    task.spec["seconds"] = 7.into();
    task.spec["starter"] = "def add(a, b):".into();
    let verdict =
        roll_out(&["executors.use=['go']"], &task, "    body\ntop").await.verdict.unwrap();
    let program: Json = serde_json::from_str(&verdict.detail).unwrap();
    assert!(program["seconds"] == 7.0 && program["code"] == "    body\ntop\n", "{program}");
}
