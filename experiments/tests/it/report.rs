//! The report in a real browser, the real TensorBoard, and the terminal's explanations.

use std::fs;
use std::process::Command;

use rlcore::{Json, Seed};
use serde_json::json;

use crate::{Project, succeeded};

const HOSTILE: &str = "</script><script>window.injected=1</script><img class=injected src=x onerror=window.injected=1><!-- {{DATA}}";

/// What Chromium shows of a page, which must open cleanly and fit both screens.
fn open(project: &Project, page: &str) -> Json {
    let mut node = Command::new("node");
    node.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/browser/check.mjs"));
    node.arg(concat!(env!("CARGO_TARGET_TMPDIR"), "/browser")).arg(project.path(page));
    let seen: Json = succeeded(node.output().unwrap()).parse().unwrap();
    let faults = json!([seen["errors"], seen["requests"], seen["injected"], seen["overflow"]]);
    assert_eq!(faults, json!([[], [], false, { "wide": false, "narrow": false }]));
    assert_eq!(seen["clipped"], false, "an arm's name is cut");
    let kept = &seen["kept"];
    assert!(kept[0][1] == "2" && kept[1] == kept[0] && kept[2] == kept[0], "{kept}");
    seen
}

fn rewrite(project: &Project, log: &str, rows: impl Iterator<Item = Json>) {
    project.write(log, &rows.map(|row| format!("{row}\n")).collect::<String>());
}

#[test]
#[ignore = "needs Chromium"]
fn a_browser_shows_an_ablation_and_markup_in_it_stays_text() {
    let project = Project::new();
    let task = json!({ "id": HOSTILE, "prompt": "<h1>Print</h1>", "cases": [{ "input": "<i>in</i>", "output": "out" }] });
    project.write("tasks.jsonl", &task.to_string());
    project.write(
        "tiny.toml",
        &format!(
            "{}prompt.system = \"\"\n[odd.prompt]\nsystem = \"</script>\"",
            crate::CONFIG.replace("[twice.train]\nepochs = 2\n", "")
        ),
    );
    project.run("ablate tiny.toml --profiles default,odd --seeds 0,1 --set eval.tasks=tasks.jsonl --set eval.samples=1 --out study");
    let log = "study/default/seed-0/rollouts.jsonl";
    let mut rows = tests::rows(&project.path(log));
    rows[0]["messages"][1]["content"] = format!("answer {HOSTILE}").into();
    rows[0]["verdict"]["detail"] = format!("failure {HOSTILE}").into();
    (rows[0]["reward"], rows[0]["advantage"]) = (0.625.into(), (-1.375).into());
    rewrite(&project, log, rows.into_iter());
    project.run("report study --to out/page.html");

    let seen = open(&project, "out/page.html");
    let group = seen["first_group"].as_str().unwrap();
    for text in [
        &format!("answer {HOSTILE}"),
        &format!("failure {HOSTILE}"),
        "<h1>Print</h1>",
        "<i>in</i>",
        "0.625",
        "1.375",
    ] {
        assert!(group.contains(text), "{text}: {group}");
    }
    assert!(!seen.to_string().contains("undefined"), "{seen}");
    let charts = seen["charts"].as_array().unwrap();
    assert!(
        charts[..3] == ["Held-out pass@1", "Held-out pass@1, greedy", "Held-out reward"]
            && seen["bands"].as_u64().unwrap() > 10
    );
    assert!(
        seen["group_count"] == 8 && seen["comparison"][2][0].as_str().unwrap().starts_with("odd"),
        "{seen}"
    );
    assert_eq!(seen["verdicts"][1].as_array().unwrap()[..3], ["default", "python", "48"]);
    assert!(
        seen["phases"][1].as_str().unwrap().contains("learn")
            && seen["svg"].as_str().unwrap().contains("<svg")
    );
    assert!(seen["hints"].to_string().contains("Most completions are truncated"));
    assert_eq!(seen["conclusion"], "No arm can be compared with default.", "there is one task");
}

#[test]
#[ignore = "needs Chromium"]
fn a_page_leads_with_the_result_and_names_the_commonest_failure() {
    let project = Project::new();
    let run = "a-name-that-is-as-long-as-those-that-a-sweep-over-two-keys-gives-its-arms";
    let edit = |log: &str, change: &dyn Fn(usize, &mut Json)| {
        let log = format!("{run}/{log}.jsonl");
        let mut rows = tests::rows(&project.path(&log));
        rows.iter_mut().enumerate().for_each(|(index, row)| change(index, row));
        rewrite(&project, &log, rows.into_iter());
    };
    let page = || {
        project.run(&format!("report {run}"));
        open(&project, "report.html")
    };
    let evaluated = "--set eval.tasks=tasks.jsonl --set eval.samples=1 --set seed=41";
    project
        .run(&format!("train tiny.toml {evaluated} --set rewards.random.weight=0.25 --out {run}"));
    edit("eval", &|index, row| {
        if index == 2 {
            (0..3).for_each(|task| row["by_task"][task][1] = 1.into());
            row["pass@1"] = 0.75.into();
        }
    });
    edit("metrics", &|index, row| {
        if index == 2 {
            (row["seconds"]["learn"], row["seconds"]["reference"]) = (500.into(), 400.into());
        }
    });
    // Each of the 8 groups has 3 completions.
    edit("rollouts", &|index, row| {
        let (status, detail) = match index {
            0 => ("wrong_answer", "f(\"null\") returned null, expected true".into()),
            1 => ("ok", String::new()),
            2..15 => ("runtime_error", format!("NameError: name 'f{index}' is not defined")),
            _ => ("timeout", String::new()),
        };
        (row["verdict"]["status"], row["verdict"]["detail"]) = (status.into(), detail.into());
        (row["verdict"]["language"], row["reward"]) = ("python".into(), 0.0625.into());
        let case = json!({ "input": "[false]", "output": "1" });
        row["tests"] = json!({ "total": 1, "entry_point": "f", "cases": [case] });
    });

    let seen = page();
    assert_eq!(seen["sections"][0], "Held-out results");
    assert!(
        seen["conclusion"]
            .as_str()
            .unwrap()
            .starts_with("On 4 tasks, held-out pass@1 changed by +0.750, which is within noise")
    );
    let result = json!([run, "0.000", "0.750", "+0.750\n\n-0.046 to +1.000", "0.000 → 0.000"]);
    assert_eq!(json!(seen["comparison"][1].as_array().unwrap()[..5]), result);
    assert_eq!(seen["comparison"][1][8], "seed 41: 0.750");
    let unnamed = "runtime_error: NameError: name … is not defined";
    assert_eq!(seen["failures"][1], json!([unnamed, "13", "57%"]));
    for (filter, groups) in [(unnamed, 5), ("timeout", 3), ("Some passed, some failed", 1)] {
        assert_eq!(seen["filtered"][filter], format!("{groups} of 8 groups"), "{filter}");
    }
    let slowest = seen["slowest"][0].as_str().unwrap();
    assert!(slowest.starts_with("Step 3 ") && slowest.contains("reference 400.0 s"), "{slowest}");
    let group = seen["first_group"].as_str().unwrap();
    let rounded = format!("reward {:.3}", 0.0625);
    for text in
        ["f(\"null\") returned None, expected True", "[False]", "× 0.25", "The step took", &rounded]
    {
        assert!(group.contains(text), "{text}: {group}");
    }

    let log = format!("{run}/eval.jsonl");
    rewrite(&project, &log, tests::rows(&project.path(&log)).into_iter().take(2));
    let seen = page();
    assert_eq!(seen["conclusion"], "Not evaluated yet after training.");
    assert_eq!(seen["comparison"][1][2], "Not evaluated yet");
}

/// It prints the time to open, which `docs/benchmarks.md` gives from an idle machine.
#[test]
#[ignore = "needs Chromium"]
fn a_page_holds_a_run_of_100_000_episodes() {
    let project = Project::new();
    project.run("train tiny.toml --steps 1 --out run");
    let [step, episode] = ["metrics", "rollouts"]
        .map(|log| tests::rows(&project.path(&format!("run/{log}.jsonl"))).remove(0));
    let with = |row: &Json, changes: Json| {
        let mut row = row.clone();
        row.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        row
    };
    let noise = |label: &str, index: u64| Seed(0).child(label, index);
    let steps =
        (1..=3125).map(|n| with(&step, json!({ "step": n, "reward": noise("mean", n).uniform() })));
    rewrite(&project, "run/metrics.jsonl", steps);
    let episodes = (0..100_000).map(|n| {
        // Some 400 characters, which compress as code does.
        let line = |line| format!("    total_{} += weights[{}]\n", noise("a", n * 16 + line).0 % 97, noise("b", n * 16 + line).0 % 997);
        let reply = format!("# answer {n}\n{}", (0..13).map(line).collect::<String>());
        let messages = json!([episode["messages"][0], { "role": "assistant", "content": reply }]);
        let (step, group, reward) = (1 + n / 32, n / 8 % 4, noise("reward", n).uniform());
        with(&episode, json!({ "step": step, "group": group, "messages": messages, "reward": reward, "segments": [] }))
    });
    rewrite(&project, "run/rollouts.jsonl", episodes);
    project.run("report run");
    let (seen, bytes) =
        (open(&project, "report.html"), fs::metadata(project.path("report.html")).unwrap().len());
    println!(
        "{} MB open in {} ms, and are parsed in {}",
        bytes / 1_000_000,
        seen["open_ms"],
        seen["load_ms"]
    );
    assert!(
        seen["group_count"] == 12_500
            && seen["last_group"].as_str().unwrap().contains("# answer 99999")
    );
}

#[test]
fn a_report_reads_logs_as_they_are_found_and_replaces_only_a_page() {
    let project = Project::new();
    project.run("train tiny.toml --out run");
    let page = || {
        project.run("report run");
        fs::read_to_string(project.path("report.html")).unwrap()
    };
    let clean = page();
    let log = |name: &str| fs::read_to_string(project.path(name)).unwrap();
    for name in ["run/metrics.jsonl", "run/rollouts.jsonl"] {
        project.write(
            name,
            &format!("\u{feff}{}{{\"version\":1,\"st", log(name).replace('\n', "\r\n\r\n")),
        );
    }
    assert!(page() == clean);
    project.write("run/metrics.jsonl", &(log("run/metrics.jsonl") + "\n"));
    assert!(page().contains("Damaged lines in its logs are left out: 1."));
    let damaged = log("run/rollouts.jsonl").replacen("\"segments\":[", "\"segments\":[7,", 1);
    project.write("run/rollouts.jsonl", &damaged);
    assert!(page().contains("Damaged lines in its logs are left out: 2."));
    assert!(project.fail(2, "report run --to run/config.toml").contains("is no HTML page"));
    project.write("run/metrics.jsonl", "{\"version\":2}\n");
    assert!(project.fail(2, "report run").contains("format version 2"));
}

#[test]
#[ignore = "needs TensorBoard"]
fn tensorboard_reads_each_step_once_also_after_a_resume() {
    let project = Project::new();
    let evaluated = "--set eval.tasks=tasks.jsonl --set eval.samples=1 --set eval.every=3";
    project.run(&format!("train tiny.toml --out run {evaluated}"));
    // Back from step 4 to 3, after a record that was cut short.
    fs::remove_dir_all(project.path("run/checkpoints/step-000004")).unwrap();
    let file = project.path("run/tensorboard").join(&project.listing("run/tensorboard")[0]);
    let bytes = fs::read(&file).unwrap();
    fs::write(&file, &bytes[..bytes.len() - 7]).unwrap();
    project.run("train --out run --resume --steps 6");

    let scalars = project.peer("scalars.py", "run").remove(0);
    let column = |tag: &str, at: usize| {
        tests::floats(
            &scalars[tag].as_array().unwrap().iter().map(|point| point[at].clone()).collect(),
        )
    };
    let metrics = tests::rows(&project.path("run/metrics.jsonl"));
    for key in ["reward", "kl", "grad_norm", "rewards/random", "seconds/learn"] {
        let logged = metrics.iter().map(|row| row.pointer(&format!("/{key}")).unwrap().clone());
        assert_eq!(column(&format!("train/{key}"), 1), tests::floats(&logged.collect()), "{key}");
    }
    assert_eq!(column("train/reward", 0), [1.0, 2.0, 3.0, 4.0, 5.0, 6.0]);
    assert!(
        ["eval", "eval_greedy"]
            .iter()
            .all(|way| column(&format!("{way}/pass@1"), 0) == [0.0, 3.0, 6.0])
    );
}

#[test]
fn the_terminal_explains_each_diagnostic_once() {
    let project = Project::new();
    let said = project.said("train tiny.toml --steps 6 --set algorithm.grpo.kl_coef=0");
    let notes = Vec::from_iter(said.lines().filter(|line| line.contains("note: ")));
    assert!(notes.len() == 1 && notes[0].contains("Most completions are truncated"), "{said}");
    let zero_variance = "--set rewards={random.weight=0,compile.weight=0}";
    let said = project.said(&format!("train tiny.toml --steps 1 {zero_variance}"));
    assert!(
        said.contains("Most groups have zero variance")
            && said.contains("Nothing is being learned"),
        "{said}"
    );
}

#[test]
fn the_terminal_sums_up_the_whole_run_also_after_a_resume() {
    let project = Project::new();
    project.run(
        "train tiny.toml --steps 2 --set eval.tasks=tasks.jsonl --set eval.samples=1 --out run",
    );
    let said = project.said("train --out run --resume --steps 4");
    let rewards = project.log("run", "metrics.jsonl");
    let [first, last] = [0, 3].map(|step| rewards[step]["reward"].as_f64().unwrap());
    let end = format!(" {last:.3}, held-out pass@1 0.000 at step 4\n");
    assert!(said.contains(&format!("INFO reward {first:.3} ")) && said.contains(&end), "{said}");
    assert!(said.contains("failures: ") && said.contains(" of 12 ("), "{said}");
}

#[test]
fn a_long_run_evaluates_on_the_way() {
    let project = Project::new();
    for (flags, every) in [
        ("--steps 99", 0),
        ("--steps 100", 50),
        ("--steps 3000", 300),
        ("--steps -1", 100),
        ("--steps 3000 --set eval.every=0", 0),
    ] {
        let rows = project
            .run(&format!("train tiny.toml --set eval.tasks=tasks.jsonl {flags} --show-config"));
        let row = rows.iter().find(|row| row["key"] == "eval.every").unwrap();
        assert_eq!(row["value"], every, "{flags}");
    }
}
