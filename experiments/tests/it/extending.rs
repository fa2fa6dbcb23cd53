//! Rewards as commands, the list of plugins, and a new crate. `scripts/example.sh` builds that.

use std::fs;
use std::path::Path;

use rlcore::Json;
use serde_json::json;

use crate::{CONFIG, Project};

/// The scores that a Python program gives in one step, or the faults.
fn scores(program: &str, settings: &str) -> Vec<Json> {
    let project = Project::new();
    project.write("reward.py", &format!("import json, os, sys, time\n{program}"));
    let table = "[mine.rewards.mine]\nuse = \"command\"\nrun = [\"python3\", \"reward.py\"]";
    project.write("tiny.toml", &format!("{CONFIG}{table}\n{settings}"));
    let train = "train tiny.toml --profile mine --steps 1 --out run";
    let output = project.command(train).output().unwrap();
    if !output.status.success() {
        return vec![
            String::from_utf8(output.stderr).unwrap().split_once("error: ").unwrap().1.into(),
        ];
    }
    let score = |row: &Json| {
        json!([row["scores"]["mine"], row["reward"].is_number(), row["messages"][1]["content"]])
    };
    project.log("run", "rollouts.jsonl").iter().map(score).collect()
}

#[test]
fn a_command_scores_each_completion_whether_it_stays_or_not() {
    let program = "for line in sys.stdin:\n  row = json.loads(line)\n  assert row['task']['id'] and row['verdict']['total']\n  \
        print(json.dumps({'id': row['id'], 'score': len(row['completion'].encode())}))";
    for settings in ["", "persistent = true"] {
        let rows = scores(program, settings);
        assert!(
            rows.len() == 6
                && rows.iter().all(|row| row[0] == row[2].as_str().unwrap().len() as f64),
            "{rows:?}"
        );
    }
    let pids = scores(
        "for line in sys.stdin: print(json.dumps(json.loads(line) | {'score': os.getpid()}))",
        "persistent = true\nprocesses = 1",
    );
    assert!(pids.len() == 6 && pids.iter().all(|row| row[0] == pids[0][0]));
    let windows = scores(r#"sys.stdout.buffer.write(b'\xef\xbb\xbf\r\n{"Score": 2}\r\n')"#, "");
    assert_eq!(windows[0][0], 2.0);
    let some = scores("print('null' if len(json.loads(input())['completion']) % 2 else 1)", "");
    assert!(
        some.iter().any(|row| row[1] == false)
            && some.iter().all(|row| row[1] == row[0].is_number())
    );
}

#[test]
fn a_command_that_fails_is_a_fault_and_never_a_score() {
    for (program, settings, words) in [
        ("print(1); sys.exit(3)", "", "exit status: 3"),
        ("sys.exit(3)", "persistent = true", "exit status: 3"),
        ("print('loading'); print(1)", "", "printed `loading\\n1`"),
        ("print(json.dumps({'scor': 1}))", "", "not one line like"),
        (
            "for line in sys.stdin: print(1, 2, sep='\\n')",
            "persistent = true",
            "with the request's id",
        ),
        ("print(1e300)", "", "gave inf"),
        ("print('x' * (2 << 20))", "", "more than 1 MiB"),
        // Its child holds stderr, so the run's output ends only when that has been ended too.
        (
            "os.system('sleep 20; echo error: outlived >&2')",
            "timeout_seconds = 0.2",
            "longer than `timeout_seconds`",
        ),
    ] {
        let error = scores(program, settings).remove(0);
        let error = error.as_str().unwrap();
        assert!(error.contains("6 of 6 episodes were lost") && error.contains(words), "{error}");
        assert!(!error.contains("outlived"));
    }
}

#[test]
fn plugins_lists_keys_and_defaults_that_a_config_accepts() {
    let project = Project::new();
    let rows = project.run("plugins");
    let names = |table: &str| {
        Vec::from_iter(
            rows.iter()
                .filter(|row| row["table"] == table)
                .map(|row| row["name"].as_str().unwrap()),
        )
        .join(" ")
    };
    assert_eq!(
        names("algorithm"),
        "cispo dapo distill dr_grpo grpo gspo reinforce_pp rft rloo sapo sft"
    );
    assert!(
        rows.iter().all(|row| row["defaults"].is_object()) && names("rewards").contains("command")
    );
    let listed = crate::succeeded(project.command("plugins Algorithm").output().unwrap());
    assert!(listed.contains("[algorithm.dapo]\nclip_low = 0.2\nclip_high = 0.28\n"), "{listed}");
    let listed = listed.replace("teacher = \"\"", "teacher = \"model\"");
    project.write("all.toml", &listed.replace("[algorithm.", "[default.algorithm."));
    for name in names("algorithm").split(' ') {
        project.run(&format!("train all.toml --set algorithm.use={name} --show-config"));
    }
}

#[test]
fn a_new_crate_is_the_example_with_the_workspaces_profile_and_patch() {
    let project = Project::new();
    project.run("new my-idea");
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
    let read = |path: &Path| fs::read_to_string(path).unwrap();
    let manifest = |path: &Path| read(path).parse::<toml::Table>().unwrap();
    let new = manifest(&project.path("my-idea/Cargo.toml"));
    let workspace = manifest(&root.join("Cargo.toml"));
    assert_eq!(new["package"]["name"].as_str(), Some("my-idea"));
    assert!(read(&project.path("my-idea/Cargo.toml")).lines().count() < 40);
    let (ours, theirs) = (&new["profile"]["dev"], &workspace["profile"]["dev"]);
    for key in ["opt-level", "debug", "lto"] {
        assert_eq!(ours[key], theirs[key], "{key}");
    }
    for (name, keys) in theirs["package"].as_table().unwrap() {
        // Those only shorten the workspace's builds.
        if keys.get("opt-level") == Some(&0.into()) {
            continue;
        }
        for (key, value) in keys.as_table().unwrap() {
            let found = ours["package"][name].get(key).or(ours["package"]["*"].get(key));
            assert_eq!(found, Some(value), "{name}: {key}");
        }
    }
    let patch = |manifest: &toml::Table| {
        root.join(manifest["patch"]["crates-io"]["cubecl-llvm"]["path"].as_str().unwrap())
    };
    assert_eq!(patch(&new), patch(&workspace));
    assert_eq!(
        project.listing("my-idea/src").len(),
        fs::read_dir(root.join("example/src")).unwrap().count()
    );
    assert!(read(&project.path("my-idea/src/algorithm.rs")).lines().count() < 50);
    assert!(project.fail(2, "new my-idea").contains("is no empty folder"));
    assert!(project.fail(2, "new other --temper model").contains("is no checkout"));
}

#[test]
fn a_new_crate_can_depend_on_a_git_url_at_the_built_commit() {
    let project = Project::new();
    let url = format!("file://{}", project.path("temper.git").display());
    project.run(&format!("new my-idea --git {url}"));
    let text = fs::read_to_string(project.path("my-idea/Cargo.toml")).unwrap();
    assert!(!text.contains("path = ") && text.lines().count() < 40, "{text}");
    let manifest: toml::Table = text.parse().unwrap();
    let patch = &manifest["patch"]["crates-io"]["cubecl-llvm"];
    assert_eq!(patch["git"].as_str(), Some(url.as_str()));
    if Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../.git")).exists() {
        assert!(patch["rev"].as_str().unwrap().len() >= 40);
    }
    for name in ["algos", "envs", "experiments", "rlcore", "rltrain"] {
        let dependency = &manifest["dependencies"][name];
        assert!(["git", "rev"].iter().all(|key| dependency.get(key) == patch.get(key)), "{name}");
    }
    assert!(project.path("my-idea/Cargo.lock").is_file());
    assert!(project.fail(2, "new other --git temper").contains("is no URL"));
    let refused = project.fail(2, "new other --git https://me:secret@temper.invalid/temper");
    assert!(refused.contains("has credentials") && !refused.contains("secret"), "{refused}");
}

#[test]
fn each_binary_wires_what_its_profile_gives_temper_train() {
    let project = Project::new();
    let settings = |program: &str, arguments: &str| {
        let arguments = format!("{arguments}--show-config --json");
        let shown = crate::succeeded(project.command_of(program, &arguments).output().unwrap());
        let rows = shown.lines().map(|line| line.parse::<Json>().unwrap());
        Vec::from_iter(rows.map(|row| format!("{} = {}", row["key"], row["value"])))
    };
    for (binary, profile) in [
        (env!("CARGO_BIN_EXE_qwen7b_grpo"), include_str!("../../profiles/qwen7b_grpo.toml")),
        (env!("CARGO_BIN_EXE_repo_agent"), include_str!("../../profiles/repo_agent.toml")),
    ] {
        project.write("profile.toml", profile);
        for flags in ["", "--profile smoke --tasks tasks.jsonl --set model.lora.rank=8 "] {
            let from_file = format!("train profile.toml {flags}");
            assert_eq!(settings(binary, flags), settings(env!("CARGO_BIN_EXE_temper"), &from_file));
        }
    }
}
