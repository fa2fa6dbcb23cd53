//! Profiles and values, times seeds.

use std::fs;

use serde_json::json;

use crate::{CONFIG, Project, succeeded};

const ABLATE: &str =
    "ablate tiny.toml --profile held --profiles rloo,default,rloo+twice --seeds 3,4 --out study";

fn project() -> Project {
    let project = Project::new();
    let more =
        "[held.eval]\ntasks = \"tasks.jsonl\"\nsamples = 1\n[rloo.algorithm]\nuse = \"rloo\"";
    project.write("tiny.toml", &format!("{CONFIG}{more}"));
    project
}

#[test]
fn each_arm_and_seed_is_a_plain_run_and_the_table_compares_them() {
    let project = project();
    project.run(&format!("{ABLATE} --jobs 2"));
    project.run("train tiny.toml --profile rloo --profile twice --set seed=4 --out alone");
    project.assert_same_runs("alone", "study/rloo+twice/seed-4");
    assert!(project.adapter("study/rloo/seed-3") != project.adapter("study/rloo/seed-4"));

    // The tiny model passes nothing, so one arm is given results.
    for (seed, passed) in [(3, [1, 1, 0, 1]), (4, [1, 1, 0, 1])] {
        let log = format!("study/default/seed-{seed}/eval.jsonl");
        let mut rows = tests::rows(&project.path(&log));
        (0..4).for_each(|task| rows[2]["by_task"][task][1] = passed[task].into());
        rows[2]["pass@1"] = 0.75.into();
        project.write(&log, &rows.iter().map(|row| format!("{row}\n")).collect::<String>());
    }
    let rows = project.run(ABLATE);
    assert!(rows.iter().map(|row| &row["arm"]).eq(["rloo", "default", "rloo+twice"]));
    assert!(rows[0]["difference"].is_null() && rows[1]["difference"] == 0.75);
    // 0.75 less 3.18245 standard errors of 0.25.
    tests::assert_close(&tests::floats(&rows[1]["interval"]), &[-0.04561, 1.0], 1e-4);
    assert!(
        rows[2]["settings"]["train.epochs"] == 2 && rows[1]["settings"]["algorithm.use"] == "grpo"
    );
    assert!(rows[2]["settings"].get("train.lr").is_none() && rows[2]["seeds"] == json!([3, 4]));
    let table = succeeded(project.command(ABLATE).output().unwrap());
    assert!(table.contains("+0.750") && table.contains("train.epochs"), "{table}");
    // The report takes the same baseline, though it does not sort first.
    assert_eq!(succeeded(project.command("report study").output().unwrap()), table);
    assert!(
        fs::read(project.path("report.html")).unwrap()
            == fs::read(project.path("study/report.html")).unwrap()
    );
    assert!(
        project.fail(2, &format!("{ABLATE} --set train.lr=0.5")).contains("train.lr: 0.01 -> 0.5")
    );
}

#[test]
fn a_sweep_evaluates_before_training_only_where_that_can_differ() {
    let project = project();
    let sweep =
        "ablate tiny.toml --profile held --steps 1 --seeds 0 --set eval.every=1 --out study";
    let varied = format!("{sweep} --vary prompt.system=a,b --vary train.lr=1e-3,0.1");
    let said = project.said(&varied);
    // Each prompt has one with sampling, and a greedy one.
    assert_eq!(said.matches("held-out before training").count(), 4, "{said}");
    let rows = project.run(&varied);
    assert_eq!(rows[3]["arm"], "prompt.system=b+train.lr=0.1");
    assert!(rows.len() == 4 && rows[3]["settings"]["train.lr"] == 0.1 && rows[3]["before"] == 0.0);

    project.run("train tiny.toml --profile held --steps 1 --set eval.every=1 --set prompt.system=b --lr 0.1 --out alone");
    let arm = "study/prompt.system=b+train.lr=0.1/seed-0";
    project.assert_same_runs("alone", arm);
    for log in ["eval.jsonl", "eval_samples.jsonl"] {
        assert_eq!(project.log("alone", log), project.log(arm, log));
    }
    assert_eq!(
        project.json("alone/best/eval.json"),
        project.json(&format!("{arm}/best/eval.json"))
    );

    for (vary, words) in [
        ("train.lr", "Write KEY=A,B,C"),
        ("train.lrr=1,2", "mean `lr`"),
        ("train.lr=1,1", "named twice"),
        ("seed=1,2", "Use --seeds"),
        ("train.steps=1,2", "--steps would override"),
    ] {
        let message = project.fail(2, &format!("{sweep} --vary {vary}"));
        assert!(message.contains(words), "{message}");
    }
}

#[test]
fn a_run_that_has_only_its_first_evaluation_is_no_result() {
    let project = project();
    project.run(
        "ablate tiny.toml --profile held --profiles default,rloo --steps 1 --seeds 0,1 --out study",
    );
    let unfinish = |run: &str| {
        let log = format!("study/{run}/eval.jsonl");
        project.write(&log, &format!("{}\n", tests::rows(&project.path(&log))[0]));
        let table = succeeded(project.command("report study").output().unwrap());
        table.split_whitespace().collect::<Vec<_>>().join(" ")
    };
    let table = unfinish("rloo/seed-1");
    assert!(table.contains("Seed 1 of rloo is left out"), "{table}");
    assert!(table.contains("rloo 1 0.000 0.000 0.000 +0.000"), "{table}");
    let table = unfinish("rloo/seed-0");
    assert!(table.starts_with("No arm can be compared with default."), "{table}");
    assert!(table.contains("rloo 0 0.000 not yet - -"), "{table}");
}

#[test]
fn an_ablation_grows_and_never_passes_old_results_off_as_new() {
    let project = project();
    let ablate = "ablate tiny.toml --profile held --steps 1 --out study --profiles rloo,default";
    project.run(&format!("{ablate} --seeds 0"));
    let rows = project.run(&format!("{ablate} --seeds 0,1 --set train.micro_batch_tokens=99"));
    assert!(rows.len() == 2 && rows[1]["seeds"] == json!([0, 1]));
    let ablate = format!("{} --seeds 0", ablate.replace("rloo,", ""));
    assert!(!project.said(&ablate).contains("held-out"));
    assert_eq!(project.json("study/ablation.json")["arms"], json!(["rloo", "default"]));

    let rows = project.run(&format!("{ablate} --set eval.top_k=1"));
    assert!(rows[0]["before"].is_null() && rows[0]["after"].is_number());
    assert!(project.run(&ablate)[0]["before"].is_number());
    assert!(
        project.fail(2, &format!("{ablate} --from study/rloo/seed-0")).contains("model.adapter")
    );
    project.write("tasks.jsonl", &crate::TASKS.replace("Print 1", "Print one"));
    assert!(project.fail(2, &ablate).contains("tasks.jsonl"));
}

#[test]
fn a_run_that_fails_leaves_the_others_to_be_compared() {
    let project = project();
    project.write("tiny.toml", &format!("{CONFIG}[wild.train]\nlr = 1e25"));
    let ablate = "ablate tiny.toml --profiles default,wild --seeds 0 --set eval.tasks=tasks.jsonl --set eval.samples=1 --set eval.greedy=false --out study --json";
    let output = project.command(ablate).output().unwrap();
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.code() == Some(1) && said.contains("wild/seed-0: error: "), "{said}");
    assert_eq!(crate::findings(&output).len(), 1);
    assert!(project.fail(2, &ablate.replace("study", "model")).contains("holds no ablation"));
}

#[test]
#[cfg(unix)]
fn an_ablation_that_is_stopped_resumes_where_it_was() {
    use std::io::{BufRead, BufReader};

    let project = project();
    let ablate = "ablate tiny.toml --profile held --profiles default,rloo --seeds 0 --out study";
    let mut command = project.command(&format!("{ablate} --steps 100000"));
    let mut child = command.stderr(std::process::Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(child.stderr.take().unwrap()).lines().map(Result::unwrap);
    assert!(lines.any(|line| line.contains("step 2/")));
    let second = project.fail(2, ablate);
    let kill = std::process::Command::new("sh")
        .args(["-c", r#"kill "$0""#, &child.id().to_string()])
        .status();
    assert!(kill.unwrap().success() && lines.last().unwrap().contains("the same command resumes"));
    assert!(child.wait().unwrap().success() && second.contains("another process is writing"));

    let done = project.log("study/default/seed-0", "metrics.jsonl").len();
    assert!(!project.path("study/rloo").exists());
    let said = project.said(&format!("{ablate} --steps {}", done + 1));
    assert!(said.contains(&format!("after step {done}")), "{said}");
    project.run(&format!("train tiny.toml --steps {} --out whole", done + 1));
    project.assert_same_runs("whole", "study/default/seed-0");
}
