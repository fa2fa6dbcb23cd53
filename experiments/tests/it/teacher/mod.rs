//! The teacher source and `tasks synth`, with real sandboxes.

mod endless;
mod faults;
mod functions;
mod journal;
mod llama;
mod local;
mod problems;
pub mod server;
mod services;
mod verification;

use std::collections::BTreeSet;
use std::process::Output;

use rlcore::Json;
use serde_json::json;

use self::problems::{Problem, number, truth};
use self::server::Server;
use crate::{Project, findings, succeeded};

const KEY: &str = "sk-test-0123456789abcdef";
const TRAIN: &str = "train tiny.toml --set tasks.use=teacher --set sampling.max_new_tokens=4";

fn good(count: usize) -> impl Iterator<Item = Problem> {
    (0..count).map(Problem::good)
}

impl Project {
    /// One whose `.env` names this teacher.
    fn taught_by(url: &str) -> Self {
        let project = Self::new();
        project.write(".env", &format!("OAI_BASE_URL={url}\nOAI_API_KEY={KEY}\nOAI_MODEL=sage\n"));
        project
    }

    /// The report, the log and the status of `tasks synth`.
    fn synth(&self, count: usize, settings: &str) -> (Json, String, i32) {
        let arguments = format!("tasks synth --json --out made.jsonl --count {count} {settings}");
        let output = self.command(arguments.trim_end()).output().unwrap();
        (findings(&output).pop().unwrap_or_default(), log(&output), output.status.code().unwrap())
    }

    fn rows(&self, name: &str) -> Vec<Json> {
        tests::rows(&self.path(name))
    }

    /// The numbers of the problems that a run has trained on. Each must have right outputs.
    fn trained_on(&self, run: &str) -> BTreeSet<usize> {
        let rollouts = self.rows(&format!("{run}/rollouts.jsonl"));
        let mut tasks = self.rows(&format!("{run}/journal.jsonl"));
        let is_in = |row: &Json| tasks.iter().any(|task| task["id"] == row["task_id"]);
        assert!(rollouts.iter().all(is_in));
        tasks.retain(|task| rollouts.iter().any(|row| row["task_id"] == task["id"]));
        for task in &tasks {
            for case in task["cases"].as_array().unwrap() {
                let right = truth(number(task), case["input"].as_str().unwrap());
                assert_eq!(case["output"].as_str().unwrap().trim(), right, "{task}");
            }
        }
        let numbers = BTreeSet::from_iter(tasks.iter().map(number));
        assert_eq!(numbers.len(), tasks.len(), "one has been kept twice");
        numbers
    }
}

fn log(output: &Output) -> String {
    String::from_utf8_lossy(&output.stderr).into_owned()
}

#[test]
#[ignore = "needs scripts/toolchains.sh"]
fn the_headline_experiment_runs_the_whole_loop_on_a_real_model() {
    let server = Server::new(good(4));
    let project = Project::taught_by(&server.url());
    let run = |arguments: &str| project.command_of(env!("CARGO_BIN_EXE_qwen7b_grpo"), arguments);
    let shown = succeeded(run("--show-config").output().unwrap());
    assert!(shown.contains(r#"use = ["python","go","javascript","csharp","cpp","rust"]"#));
    assert!(shown.contains("OAI_MODEL in .env") && !shown.contains(KEY));
    succeeded(run("--profile smoke --model HuggingFaceTB/SmolLM2-135M-Instruct").output().unwrap());
    assert_eq!(project.trained_on("runs/run-1"), [0].into());
    let step = project.rows("runs/run-1/metrics.jsonl").remove(0);
    assert!(step["faults"] == 0 && step["tasks"]["teacher"]["kept"].as_u64() >= Some(1), "{step}");
    let asked = project.rows("runs/run-1/rollouts.jsonl")[0]["messages"][0]["content"].to_string();
    assert!(
        asked.contains("Multiply their total by 2") && asked.contains("Write it in"),
        "{asked}"
    );
    assert!(project.path("runs/run-1/adapter/adapter_model.safetensors").is_file());
}

#[test]
fn the_teacher_and_the_toolchains_are_checked_before_any_weights() {
    let mut server = Server::new(good(1));
    let project = Project::taught_by(&server.url());
    let fails = |settings: &str| {
        let arguments = format!("--model ./absent --set {settings}");
        let output =
            project.command_of(env!("CARGO_BIN_EXE_qwen7b_grpo"), &arguments).output().unwrap();
        assert!(!output.status.success() && !log(&output).contains("absent"), "{}", log(&output));
        log(&output)
    };
    assert!(fails("executors.go.toolchain=no-such-go").contains("no `no-such-go` on PATH"));
    assert!(server.requests().is_empty());
    server.stop();
    assert!(fails("executors.use=['python']").contains("does not answer: Connection refused"));
    assert!(!project.path("runs").exists());
}

#[test]
fn the_settings_reach_the_request() {
    let server = Server::new(good(1));
    let project = Project::taught_by(&server.url());
    project.write(
        "mine.toml",
        "[default]\noai = { max_tokens = 77, extra = { top_k = 5 } }\n[default.tasks.teacher]\n\
         topics = ['knots']\ndifficulties = ['brutal']\ncases = 5\nprompt = 'Be {difficulty} on {topic}.'",
    );
    assert_eq!(project.synth(1, "--config mine.toml").2, 0);
    let [first, second] = &server.requests()[..] else { panic!() };
    assert!(
        first.text().starts_with("Be brutal on knots.") && first.text().contains("list of 5 more")
    );
    let Json::Object(body) = &first.body else { panic!() };
    assert!(body["model"] == "sage" && body["max_tokens"] == 77 && body["top_k"] == 5);
    let schema = &body["response_format"]["json_schema"]["schema"];
    assert_eq!(schema["properties"]["test_cases"]["minItems"], 5);
    assert_eq!(first.authorization, format!("Bearer {KEY}"));
    // The second solver sees the statement and its example, and nothing else.
    let problem = Problem::good(0);
    let sees = |text: &str| second.text().contains(text);
    assert!(sees(&problem.description) && sees(&problem.cases[0].0) && !sees("sum(xs)"));
    assert!(!problem.cases[1..].iter().any(|(input, _)| sees(input)));
    let task = project.rows("made.jsonl").remove(0);
    assert_eq!(
        json!([task["topic"], task["difficulty"], task["version"]]),
        json!(["knots", "brutal", 1])
    );
    assert_eq!(project.run("tasks check made.jsonl")[0]["ok"], true);
}

#[test]
fn in_turns_the_teacher_is_unloaded_before_each_training_phase() {
    let mut polls = 0;
    let server = Server::hooked(good(6), move |_, request| {
        let body = match request.path.as_str() {
            "/api/generate" => json!({ "done": true }),
            // Like Ollama, it lists the model for a moment longer.
            "/api/ps"
                if {
                    polls += 1;
                    polls % 2 == 1
                } =>
            {
                json!({ "models": [{ "name": "sage:latest" }] })
            }
            "/api/ps" => json!({ "models": [] }),
            _ => return None,
        };
        Some(server::Response::Http(200, "", body.to_string()))
    });
    let project = Project::taught_by(&server.url());
    let steps = project.run(&format!(
        "{TRAIN} --steps 3 --out run --set tasks.teacher.turns=true --set tasks.teacher.stock=3"
    ));
    assert_eq!(Vec::from_iter(steps.iter().map(|step| &step["tasks"]["stock"])), [1, 2, 0]);
    let requests = server.requests();
    let initials = requests
        .iter()
        .map(|request| request.path.split('/').nth(2).unwrap().as_bytes()[0] as char);
    // Chat, generate and ps: the check, and then two turns of three problems.
    assert_eq!(String::from_iter(initials), "cgpp cccccgpp ccccccgpp".replace(' ', ""));
    assert_eq!(requests[1].body, json!({ "model": "sage", "keep_alive": 0 }));
}

#[test]
#[cfg(all(feature = "gpu", target_os = "linux"))]
#[ignore = "needs the emulator"]
fn the_gpus_spare_memory_is_handed_back_before_the_teachers_turn() {
    let server = Server::hooked(good(4), |_, request| {
        let is_ollamas = request.path.starts_with("/api/");
        is_ollamas.then(|| server::Response::Http(200, "", json!({ "models": [] }).to_string()))
    });
    let project = Project::taught_by(&server.url());
    let turns = "--set tasks.teacher.turns=true --set tasks.teacher.stock=2";
    let train = project.command(&format!("{TRAIN} --steps 2 --set device=cuda {turns}"));
    succeeded(project.emulated(&train).env("EMULATOR_DRY", "1").output().unwrap());
    let report = project.json("report.json");
    let events = report["events"].as_str().unwrap();
    let between_steps = &events[events.find('G').unwrap()..events.rfind('G').unwrap()];
    assert!(between_steps.contains('T') && report["trimmed_bytes"].as_u64() > Some(1 << 20));
}

#[test]
fn a_problem_that_does_not_fit_the_students_context_is_skipped() {
    let mut long = Problem::good(0);
    long.description += &" Really.".repeat(200);
    let server = Server::new([long].into_iter().chain((1..3).map(Problem::good)));
    let project = Project::taught_by(&server.url());
    let step = project
        .run(&format!("{TRAIN} --steps 1 --out run --set tasks.teacher.concurrency=1"))
        .remove(0);
    assert!(step["faults"] == 0 && project.trained_on("run") == [1, 2].into());
}
