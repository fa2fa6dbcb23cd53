//! `eval`, `generate`, `score`, `exec` and `grade`.

use serde_json::json;
use tests::{assert_close, floats, golden, rows};

use crate::{Project, succeeded};

const SHAPED: &str = "--set rewards.compile.weight=0.3 --set rewards.format.weight=0.1";

#[test]
fn grade_gives_each_status_and_reward_in_input_order() {
    let project = Project::new();
    let fenced = |code: &str| format!("```python\n{code}\n```");
    let cases = [
        (
            "sum",
            fenced("import time\ntime.sleep(0.1)\nprint(sum(map(int, input().split())))"),
            "ok",
            2,
            1.4,
        ),
        ("sum", fenced("print(int(input().split()[0]) * 2)"), "wrong_answer", 1, 0.9),
        ("add", "def add(a, b):\n    return a + b".into(), "ok", 1, 1.3),
        ("add", fenced("def add(a, b):\n    pass"), "wrong_answer", 0, 0.1),
        ("add", fenced("def add(a, b) return"), "compile_error", 0, 0.1),
        ("add", fenced(""), "no_code", 0, 0.0),
        ("neg", fenced("def neg(x):\n    return -x"), "ok", 1, 1.4),
        ("neg", fenced("import os\ndef neg(x):\n    os._exit(x - 1)"), "runtime_error", 0, 0.4),
    ];
    let lines = cases.iter().map(|(id, completion, ..)| {
        format!("{}\r\n", json!({ "task_id": id, "completion": completion, "language": "Py" }))
    });
    project.write("answers.jsonl", &format!("\u{feff}{}\r\n", lines.collect::<String>()));
    let graded =
        project.run(&format!("grade --tasks tasks.jsonl --completions answers.jsonl {SHAPED}"));
    assert_eq!(graded.len(), cases.len());
    for (row, (id, _, status, passed, reward)) in graded.iter().zip(cases) {
        assert!(
            row["task_id"] == id && row["status"] == status && row["passed"] == passed,
            "{row}"
        );
        assert!((row["reward"].as_f64().unwrap() - reward).abs() < 1e-6, "{row}");
    }
}

#[test]
fn grade_agrees_with_training() {
    let project = Project::new();
    project.run(&format!("train tiny.toml --steps 2 --out run {SHAPED}"));
    let rollouts = project.log("run", "rollouts.jsonl");
    let lines = rollouts.iter().map(|row| {
        format!(
            "{}\n",
            json!({ "task_id": row["task_id"], "completion": row["messages"][1]["content"] })
        )
    });
    project.write("answers.jsonl", &lines.collect::<String>());
    let graded = project
        .run("grade --config run/config.toml --tasks tasks.jsonl --completions answers.jsonl");
    assert_eq!(graded.len(), 12);
    for (graded, trained) in graded.iter().zip(&rollouts) {
        assert_eq!(graded["status"], trained["verdict"]["status"]);
        assert!(
            ["pass", "compile", "format"]
                .iter()
                .all(|name| graded["scores"][name] == trained["scores"][name])
        );
    }
}

#[test]
fn exec_reports_how_a_program_ended() {
    let project = Project::new();
    project.write("input.txt", "héllo");
    project.write(
        "echo.py",
        "import sys\nprint(input().upper())\nprint('oh', file=sys.stderr)\nsys.exit(3)",
    );
    let ran = project.run("exec echo.py --stdin input.txt").remove(0);
    let found = ["status", "exit_code", "stdout", "stderr"].map(|key| ran[key].clone());
    assert_eq!(found, [json!("runtime_error"), json!(3), json!("HÉLLO\n"), json!("oh\n")]);
    assert!(ran["seconds"].as_f64().unwrap() > 0.0 && ran["peak_mib"].as_f64().unwrap() > 1.0);
    project.write("slow", "import time\ntime.sleep(5)");
    assert_eq!(project.run("exec slow --language Python --timeout 0.2")[0]["status"], "timeout");
    project.write("large.py", "x = b'x' * (200 << 20)");
    assert_eq!(project.run("exec large.py --memory-mib 64")[0]["status"], "memory_limit");
}

#[test]
fn score_matches_peft() {
    let project = Project::new();
    let mut command = project.command("score --model model --temperature 0.7 --json --adapter");
    let stdout = succeeded(
        command.args([golden("qwen2/adapter"), golden("qwen2/logprobs.jsonl")]).output().unwrap(),
    );
    let expected = rows(&golden("qwen2/logprobs.jsonl"));
    assert_eq!(stdout.lines().count(), expected.len());
    for (line, expected) in stdout.lines().zip(expected) {
        let row: rlcore::Json = line.parse().unwrap();
        assert_eq!(row["prompt_ids"], expected["prompt_ids"]);
        assert_close(&floats(&row["logprobs"]), &floats(&expected["adapter"]), 2e-4);
    }
}

#[test]
fn generate_streams_what_it_sampled_and_score_agrees() {
    let project = Project::new();
    let generate = "generate --model model --max-new-tokens 40 hi";
    let reply = project.run(generate).remove(0);
    assert_eq!(
        succeeded(project.command(generate).output().unwrap()),
        format!("{}\n", reply["text"].as_str().unwrap())
    );
    assert_ne!(project.run(&format!("{generate} --seed 1"))[0]["text"], reply["text"]);
    let row = json!({ "messages": [{ "role": "user", "content": "hi" }], "completion_ids": reply["completion_ids"] });
    project.write("reply.jsonl", &row.to_string());
    let scored = project.run("score --model model reply.jsonl").remove(0);
    assert_eq!(scored["prompt_ids"], reply["prompt_ids"]);
    assert_close(&floats(&scored["logprobs"]), &floats(&reply["logprobs"]), 1e-5);
}

#[test]
fn eval_counts_the_real_models_passes() {
    let project = Project::new();
    let task = |id: &str, expected: i32| {
        let prompt = "Write a Python function `add(a, b)` that returns the sum of a and b.";
        json!({ "id": id, "prompt": prompt, "entry_point": "add", "cases": [{ "args": [1, 2], "expected": expected }] })
    };
    project.write("two.jsonl", &format!("{}\n{}\n", task("fair", 3), task("unfair", 99)));
    let rows = project.run("eval --tasks two.jsonl --samples 4 --temperature 0.3 --k 4");
    let passed = rows[0]["passed"].as_f64().unwrap();
    assert!(passed > 0.0 && rows[1]["passed"] == 0);
    assert!(
        rows[2]["tasks"] == 2 && rows[2]["pass@1"] == passed / 8.0 && rows[2]["pass@4"] == 0.5,
        "{}",
        rows[2]
    );
    let interval = floats(&rows[2]["pass@4_interval"]);
    assert!(interval[0] < 0.5 && 0.5 < interval[1]);
}
