//! Trials, and training over many turns and in two roles.

use rlcore::Json;
use serde_json::json;
use tests::edit_json;

use crate::{Project, findings, succeeded};

const JOBS: &str = r#"{"id":"touch","prompt":"Make a.","verify":"test -f a","solution":"touch a"}
{"id":"copy","prompt":"Copy a to b.","files":{"a":"1\n"},"verify":"grep -qx 1 b","solution":"cp a b"}
"#;

fn project() -> Project {
    let project = Project::new();
    edit_json(&project.path("model/config.json"), &json!({ "max_position_embeddings": 4096 }));
    project.write("jobs.jsonl", JOBS);
    project
}

fn column<'a>(rows: &'a [Json], key: &str) -> Vec<&'a Json> {
    rows.iter().map(|row| &row[key]).collect()
}

#[test]
fn a_trial_scores_the_oracle_1_and_the_others_0() {
    let project = project();
    for (agent, status, reward) in [
        ("oracle", "ok", 1.0),
        ("nop", "wrong_answer", 0.0),
        ("bash --model model --device cpu --set sampling.max_new_tokens=8", "wrong_answer", 0.0),
    ] {
        let rows = project.run(&format!("trial jobs.jsonl --agent {agent}"));
        assert_eq!(column(&rows, "id"), ["touch", "copy"]);
        for row in &rows {
            assert!(row["status"] == status && row["reward"] == reward, "{row}");
            assert!(row["timings"]["grade"].as_f64().unwrap() > 0.0);
            let sampled = row["timings"]["generate"].as_f64().unwrap() > 0.0;
            assert_eq!((sampled, row["turns"] == 3), (agent.len() > 6, agent.len() > 6), "{row}");
        }
    }
    assert!(project.fail(2, "trial tasks.jsonl --agent nop").contains("temper eval"));
    assert!(project.fail(2, "train tiny.toml --tasks jobs.jsonl").contains("`env.use` to `bash`"));
}

#[test]
fn the_bundled_terminal_tasks_are_sound() {
    for (name, count) in [("terminal", 72), ("terminal-heldout", 24)] {
        let rows = project().run(&format!("tasks check bundled:{name}"));
        assert_eq!(json!(column(&rows, "ok")), json!(vec![true; count]));
    }
}

#[test]
fn runs_of_many_turns_resume_exactly_and_evaluate_each_set() {
    for (env, tasks) in [("repair", "tasks.jsonl"), ("bash", "jobs.jsonl")] {
        let project = project();
        let train = format!(
            "train tiny.toml --tasks {tasks} --set env.use={env} --set eval.tasks={tasks} \
             --set eval.sets.Other={tasks} --set eval.samples=1 --set eval.greedy=false"
        );
        let rows = project.run(&format!("{train} --steps 2 --out whole"));
        project.run(&format!("{train} --steps 1 --out parts"));
        project.run(&format!("{train} --steps 2 --out parts --resume"));
        project.assert_same_runs("whole", "parts");
        let (steps, evaluations): (Vec<_>, Vec<_>) =
            rows.into_iter().partition(|row| row["pass@1"].is_null());
        assert_eq!(json!(column(&evaluations, "set")), json!([null, "other", null, "other"]));
        for step in steps {
            assert!(step["turns"].as_f64().unwrap() > 2.0, "{step}");
            assert!(step["logprob_gap"].as_f64().unwrap() < 1e-5, "{step}");
            assert!(step["seconds"]["episode"]["generate"].as_f64().unwrap() > 0.0, "{step}");
        }
    }
}

#[test]
fn planner_coder_runs_every_stage_and_resumes_where_it_stopped() {
    let project = project();
    project.write(
        "held.jsonl",
        r#"{"id":"echo","prompt":"Repeat a line.","cases":[{"input":"a","output":"a"}]}"#,
    );
    let run = |steps: u32| {
        let flags = format!(
            "--model model --tasks tasks.jsonl --steps {steps} --out pair --thrifty --json \
             --set device=cpu --set eval.tasks=held.jsonl --set eval.samples=1 \
             --set rewards.random.weight=1 --set sampling.max_new_tokens=8 \
             --set sampling.group_size=2 --planner env.planner.coder_tokens=4"
        );
        let output =
            project.command_of(env!("CARGO_BIN_EXE_planner_coder"), &flags).output().unwrap();
        succeeded(output.clone());
        findings(&output)
    };
    run(1);
    let (planner, plans) =
        (project.adapter("pair/planner"), project.log("pair/plans", "train.jsonl"));
    assert_eq!(column(&plans, "id"), ["sum", "add", "neg", "one"]);
    let episode = project.log("pair/planner", "rollouts.jsonl").remove(0);
    let tagged = format!("<High-Level-Strategy>\n{}\n", episode["notes"]["plan"].as_str().unwrap());
    assert!(episode["role"] == "planner" && episode["advantage"].is_number());
    for coder in episode["other_traces"].as_array().unwrap() {
        assert!(coder["frozen"] == true && coder["advantage"].is_null());
        assert!(coder["messages"][0]["content"].as_str().unwrap().contains(&tagged));
    }
    let coded = project.log("pair/coder", "rollouts.jsonl").remove(0);
    assert!(coded["messages"][0]["content"].as_str().unwrap().contains("<High-Level-Strategy>"));
    assert!(coded["scores"]["speed"].is_number());

    let last = run(2).pop().unwrap();
    assert!(last["planner"] == "after" && last["coder"] == "after" && last["tasks"] == 1);
    assert_eq!(project.log("pair", "pair.jsonl").len(), 3);
    assert_eq!(project.log("pair/coder", "metrics.jsonl").len(), 2);
    let exported = |role| {
        std::fs::read(project.path(&format!("pair/export/{role}/adapter_model.safetensors")))
    };
    assert!(exported("planner").unwrap() == planner);
    assert!(exported("coder").unwrap() == project.adapter("pair/coder"));
}

#[test]
fn repo_agent_takes_a_step() {
    let project = project();
    let flags = "--profile smoke --model model --tasks jobs.jsonl --set device=cpu --out run";
    succeeded(project.command_of(env!("CARGO_BIN_EXE_repo_agent"), flags).output().unwrap());
    let step = project.log("run", "metrics.jsonl").remove(0);
    assert!(step["turns"] == 2.0 && step["faults"] == 0 && step["reward"] == 0.0, "{step}");
}
