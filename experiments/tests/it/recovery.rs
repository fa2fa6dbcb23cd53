//! Damaged checkpoints, a full disk, and evaluation during training.

use std::fs;

use crate::Project;

const EVALUATED: &str =
    "train tiny.toml --set eval.tasks=tasks.jsonl --set eval.samples=2 --set eval.every=2";

#[test]
fn a_damaged_newest_checkpoint_loses_only_its_own_steps() {
    let project = Project::new();
    let train = "train tiny.toml --set train.save_every=2";
    project.run(&format!("{train} --out whole"));
    project.run(&format!("{train} --out run"));
    type Damage = fn(&mut Vec<u8>);
    let flip: Damage = |bytes| *bytes.iter_mut().nth_back(9).unwrap() ^= 1;
    let damages: [(&str, Option<Damage>); 6] = [
        // These two still parse.
        ("adapter/adapter_model.safetensors", Some(flip)),
        ("optimizer_mean.safetensors", Some(flip)),
        ("optimizer_variance.safetensors", Some(|bytes| bytes.truncate(1000))),
        ("state.json", Some(Vec::clear)),
        ("checksums.json", Some(|bytes| bytes.fill(0))),
        ("optimizer.json", None),
    ];
    for (file, damage) in damages {
        let path = project.path("run/checkpoints/step-000004").join(file);
        let mut bytes = fs::read(&path).unwrap();
        fs::remove_file(&path).unwrap();
        if let Some(damage) = damage {
            damage(&mut bytes);
            fs::write(&path, bytes).unwrap();
        }
        let said = project.said("train --out run --resume");
        for words in ["step-000004 is damaged", file, "after step 2", "steps 3 to 4 are lost"] {
            assert!(said.contains(words), "{words}: {said}");
        }
        project.assert_same_runs("whole", "run");
    }
    assert_eq!(
        project.listing("run/checkpoints"),
        ["damaged-000004", "step-000002", "step-000004"]
    );

    // With no good one left, nothing is touched.
    for step in [2, 4] {
        project.write(&format!("run/checkpoints/step-00000{step}/state.json"), "{");
    }
    assert!(project.fail(2, "train --out run --resume").contains("no checkpoint can be resumed"));
    project.assert_same_runs("whole", "run");
}

#[test]
#[cfg(target_os = "linux")]
#[ignore = "needs user namespaces, to mount a small disk"]
fn a_full_disk_loses_only_the_steps_since_the_last_checkpoint() {
    let project = Project::new();
    let train =
        "train tiny.toml --steps 10 --set train.save_every=3 --set train.keep_checkpoints=9";
    project.run(&format!("{train} --out whole"));
    fs::create_dir(project.path("disk")).unwrap();
    let mut losses = std::collections::BTreeSet::new();
    // The sizes make different writes the first to fail.
    for kib in (340..=700).step_by(40) {
        let script = format!(
            r#"mount -t tmpfs -o size={kib}k none disk || exit 9; "$0" {train} --out disk/run; failed=$?; cp -r disk/run {kib}; exit $failed"#
        );
        let mut command = project.command_of("unshare", "--map-root-user --mount sh -c");
        let output = command.args([&script, env!("CARGO_BIN_EXE_temper")]).output().unwrap();
        let said = String::from_utf8(output.stderr).unwrap();
        assert!(output.status.code() == Some(1) && said.contains("The disk is full"), "{said}");
        let kept = project.listing(&format!("{kib}/checkpoints")).pop().unwrap();
        let kept: u64 = kept["step-".len()..].parse().unwrap();
        let is_lost = said.contains(&format!("keeps a checkpoint of step {kept}, so step"));
        assert!(
            is_lost
                || said.contains(&format!(
                    "step {kept}, and disk/run keeps a checkpoint of that step"
                )),
            "{said}"
        );
        losses.insert(
            said.split("cannot write ")
                .nth(1)
                .unwrap()
                .split([':', '-'])
                .next()
                .unwrap()
                .to_owned(),
        );
        assert!(!project.path(&format!("{kib}/.staging")).exists());
        assert_eq!(project.run(&format!("train --out {kib} --resume")).len() as u64, 10 - kept);
        project.assert_same_runs("whole", &kib.to_string());
    }
    assert!(losses.len() > 1, "{losses:?}");
}

#[test]
fn evaluation_during_training_has_its_own_sampling_and_changes_nothing() {
    let project = Project::new();
    project.run("train tiny.toml --steps 5 --out plain");
    let own = "--steps 5 --set eval.temperature=0.5 --set eval.max_new_tokens=3 --set eval.top_k=2 \
        --set rewards.command.run=[\"python3\",\"note.py\"] --set rewards.command.weight=1e-30";
    let note = "import json\nwith open('seen', 'a') as f: f.write(f\"{json.loads(input())['tokens']}\\n\")\nprint(0)";
    project.write("note.py", note);
    project.run(&format!("{EVALUATED} {own} --out run"));
    assert!(project.adapter("plain") == project.adapter("run"));
    let rows = project.log("run", "eval.jsonl");
    let ways = rows
        .iter()
        .map(|row| (row["step"].as_u64().unwrap(), row["temperature"].as_f64().unwrap()));
    assert!(ways.eq([0, 2, 4, 5].into_iter().flat_map(|step| [(step, 0.5), (step, 0.0)])));
    let seen = fs::read_to_string(project.path("seen")).unwrap();
    let lengths = Vec::from_iter(seen.lines().map(|line| line.parse::<u32>().unwrap()));
    // The first evaluation's 12 answers, and then a step's.
    assert!(lengths[..12].iter().all(|len| *len <= 3) && lengths[12..18].contains(&12), "{seen}");

    project.run(&format!("{EVALUATED} {own} --out broken --set train.keep_checkpoints=9"));
    for step in 3..=5 {
        fs::remove_dir_all(project.path(&format!("broken/checkpoints/step-00000{step}"))).unwrap();
    }
    project.run("train --out broken --resume");
    assert_eq!(project.log("broken", "eval.jsonl"), rows);

    // Another measure starts a best of its own, and fewer steps undo none.
    project.run("train --out run --resume --set eval.samples=1 --steps 3");
    let steps = ["best-1", "best"]
        .map(|best| project.json(&format!("run/{best}/eval.json"))["step"].take());
    assert!(
        steps == [0, 5]
            && fs::read_to_string(project.path("run/config.toml"))
                .unwrap()
                .contains("\nsteps = 5\n")
    );
}

/// The warm-up teaches the held-out answer, and a second one that teaches another undoes it.
#[test]
fn a_supervised_warm_up_learns_the_solutions_and_the_best_checkpoint_is_kept() {
    let project = Project::new();
    let task = |id: &str, output: u32, printed: u32| {
        let cases = serde_json::json!([{ "input": "", "output": output.to_string() }]);
        let solution = format!("print({printed})");
        format!(
            "{}\n",
            serde_json::json!({ "id": id, "prompt": "Print.", "cases": cases, "solution": solution })
        )
    };
    project.write(
        "one.jsonl",
        &(task("one", 1, 1) + &task("wrong", 1, 7) + crate::TASKS.lines().next().unwrap()),
    );
    project.write("two.jsonl", &task("two", 2, 2));
    // It is asked in the same words, under a statement of its own so that training keeps its tasks.
    let mut held: rlcore::Json = task("held", 1, 1).parse().unwrap();
    held["prompt"] = "Show a digit.".into();
    held["messages"] =
        serde_json::json!([{ "role": "user", "content": "Print. Reply with only the code." }]);
    project.write("held.jsonl", &held.to_string());
    let settings = "--set algorithm.use=sft --set train.decay_steps=0 --set train.save_every=0 --set model.lora.rank=16 \
        --set train.lr=3e-3 --set eval={tasks='held.jsonl',temperature=0,samples=1,max_new_tokens=30,every=20}";
    let said = project
        .said(&format!("train tiny.toml --tasks one.jsonl --steps 60 --out warm {settings}"));
    assert!(
        said.contains("set aside: its solution fails (1)") && said.contains("skipping task `sum`"),
        "{said}"
    );
    let rates = |run| {
        Vec::from_iter(
            project.log(run, "eval.jsonl").iter().map(|row| row["pass@1"].as_f64().unwrap()),
        )
    };
    let (warm, best) = (rates("warm"), project.json("warm/best/eval.json"));
    assert!(warm[0] == 0.0 && warm[3] == 1.0, "{warm:?}");
    assert_eq!(best["step"], 20 * warm.iter().position(|rate| *rate == 1.0).unwrap());
    let taught = &project.log("warm", "rollouts.jsonl")[0];
    assert!(taught["messages"][1]["content"].as_str().unwrap().starts_with("```python\nprint("));
    assert_eq!(tests::ids(&taught["segments"][0]["turns"][0]["sampled"]).last(), Some(&258));

    project.run("train --from warm/best --tasks two.jsonl --steps 20 --out undone");
    assert!(rates("undone") == [1.0, 0.0] && project.json("undone/best/eval.json")["step"] == 0);
    let evaluated = project
        .run("eval --adapter undone/best --tasks held.jsonl --temperature 0 --max-new-tokens 30");
    assert_eq!(evaluated[1]["pass@1"], 1.0);
    let rows = project
        .run("train --from warm --set algorithm.use=grpo --set eval.tasks= --steps 1 --out rl");
    assert_eq!(rows[0]["kl"], 0.0);
}
