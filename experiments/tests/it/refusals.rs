//! Bad input gets status 2 and a message with the fix, before anything is written.

use crate::{Project, TASKS};

#[test]
fn bad_input_is_refused_before_any_training() {
    let project = Project::new();
    project.write("broken.jsonl", &TASKS.replace(r#""expected":3"#, r#""expcted":3"#));
    project.write("long.jsonl", &TASKS.replace("Print 1.", &"long ".repeat(100)));
    project.write("ruby.jsonl", &TASKS.replace("python", "ruby"));
    project.write("answers.jsonl", "\n{\"task_id\": \"ad\", \"completion\": \"\"}\n");
    project.write("ids.jsonl", "{\"prompt_ids\": [1], \"completion_ids\": [272]}\n");
    project.write("empty.jsonl", "\n");
    project.write("main.rb", "puts 1");
    let cases = [
        "train absent.toml",
        "train tiny.toml --profile twcie",
        "train tiny.toml --set train.learning_rate=1 --set train.lr=1",
        "train tiny.toml --set algorithm.use=gpro",
        "train tiny.toml --set algorithm.grpo.clip_esp=0.1",
        "train tiny.toml --set algorithm.grpo.clip_eps=2",
        "train tiny.toml --set sampling.top_p=1.5",
        "train tiny.toml --set sampling.temperature=0",
        "train tiny.toml --set sampling.group_size=1",
        "train tiny.toml --set device=gpu",
        "train tiny.toml --set memory.chunk_tokens=1",
        "plan tiny.toml --memory-gib 0",
        "doctor --gpu --device cpu",
        "train tiny.toml --steps -2",
        "train tiny.toml --tasks broken.jsonl",
        "train tiny.toml --set prompt.template={prompt}{langauge}",
        "train tiny.toml --tasks long.jsonl",
        "train tiny.toml --set eval.tasks=long.jsonl",
        "train tiny.toml --tasks ruby.jsonl",
        "train tiny.toml --set tasks.use=teacher --set tasks.teacher.cases=1",
        "train tiny.toml --set tasks.use=teacher --set tasks.teacher.prompt={topik}",
        "train tiny.toml --set tasks.use=teacher --set tasks.teacher.language=ruby",
        "train tiny.toml --set tasks.use=teacher --set tasks.teacher.replay=absent.jsonl",
        "train tiny.toml --set tasks.use=teacher --set oai.base_url=localhost:1",
        "train tiny.toml --set oai.base_url=http://me:secret@localhost:1/v1",
        "train tiny.toml --set tasks.dataset.steering.explore=2",
        "train tiny.toml --set tasks.use=mix",
        "train tiny.toml --set tasks.use=mix --set tasks.mix.a.dataset.pth=tasks.jsonl",
        "train tiny.toml --set tasks.use=mix --set tasks.mix.a.wieght=1",
        "train tiny.toml --set tasks.use=mix --set tasks.mix.a.use=dataset --set tasks.mix.a.weight=-1",
        "tasks synth --count 1 --out main.rb --set oai.base_url=localhost:1",
        "train tiny.toml --model ./absent",
        "train tiny.toml --from model",
        "eval --model model --tasks tasks.jsonl --samples 2 --k 1,5",
        "grade --tasks tasks.jsonl --completions answers.jsonl",
        "score --model model --device cpu ids.jsonl",
        "score --model model empty.jsonl",
        "exec main.rb",
        "train tiny.toml --set algorithm.entropy_cof=0.1",
        "train tiny.toml --set algorithm.importance.max=0.5",
        "train tiny.toml --set algorithm.use=dapo --set algorithm.dapo.filter=right",
        "train tiny.toml --set algorithm.use=sft",
        "train tiny.toml --set eval.top_p=0",
        "train tiny.toml --set rewards.command.weight=1",
        "train tiny.toml --set rewards.mine.use=command --set rewards.mine.run=[\"./absent\"]",
        "ablate tiny.toml --profiles default,twice --out runs",
        "ablate tiny.toml --profiles default,twcie --set eval.tasks=tasks.jsonl --out runs",
        "ablate tiny.toml --profiles ../up --out runs",
        "ablate tiny.toml --profiles default --seeds 1,1 --out runs",
        "report model",
        "export model --to runs",
        "plugins algorithms",
        "new 2nd",
        "new serde",
    ];
    let transcript: String = cases
        .iter()
        .map(|case| format!("$ temper {case}\n{}\n\n", project.fail(2, case)))
        .collect();
    let folder = project.path("").canonicalize().unwrap().display().to_string();
    insta::assert_snapshot!(transcript.replace(&folder, "."));
    assert!(!project.path("runs").exists());
}

#[test]
fn a_thing_in_the_wrong_place_is_pointed_to_the_right_one() {
    let project = Project::new();
    project
        .write("chat.jsonl", r#"{"id":"a","prompt":[{"role":"user","content":"p"}],"tests":"t"}"#);
    std::fs::create_dir(project.path("study")).unwrap();
    project.write("study/ablation.json", r#"{"version":1,"arms":[]}"#);
    for (command, words) in [
        ("train tasks.jsonl", "write `--tasks tasks.jsonl`"),
        ("train --config tiny.toml", "name the config file alone"),
        ("train tiny.toml --tasks chat.jsonl", "goes under `messages`"),
        ("train tiny.toml --set rewards.mine.run=[\"./mine\"]", "Add `use = \"command\"`"),
        ("export study --to exported", "seed-N"),
    ] {
        let message = project.fail(2, command);
        assert!(message.contains(words), "{command}: {message}");
    }
}

#[test]
fn a_bad_flag_is_refused_before_the_tasks_are_read() {
    let project = Project::new();
    for (command, words) in [
        ("eval --tasks absent.jsonl --k 0", "--k is 0"),
        ("tasks check absent.jsonl --set train.lrr=1", "unknown key `lrr`"),
        ("trial absent.jsonl --agent nop --predictions tiny.toml", "tiny.toml exists"),
    ] {
        let message = project.fail(2, command);
        assert!(message.contains(words), "{command}: {message}");
    }
    // Only the tasks choose this env.
    project
        .write("job.jsonl", r#"{"id":"a","prompt":"p","verify":"test -f a","solution":"touch a"}"#);
    assert_eq!(project.run("tasks check job.jsonl --set env.bash.turns=2")[0]["ok"], true);
}

/// On a machine with a GPU, the driver is told to show none.
#[test]
fn a_missing_gpu_or_precision_gets_advice_and_auto_says_why() {
    let project = Project::new();
    let run = |arguments: &str| {
        let mut command = project.command(&format!("train tiny.toml --steps 0 --set {arguments}"));
        let output = command.env("CUDA_VISIBLE_DEVICES", "").output().unwrap();
        (output.status.code(), String::from_utf8(output.stderr).unwrap())
    };
    let (status, said) = run("device=cuda");
    assert!(status == Some(2) && said.contains("Or set `device` to `cpu`"), "{said}");
    let (status, said) = run("model.precision=bf16");
    assert!(status == Some(2) && said.contains("lacks. Set it to `auto`"), "{said}");
    let (status, said) = run("device=auto");
    let why = if cfg!(feature = "gpu") { "NVIDIA driver" } else { "for the CPU alone" };
    assert!(status == Some(0) && said.contains("running on") && said.contains(why), "{said}");
}

#[test]
fn the_hubs_variables_may_stand_in_dotenv() {
    let project = Project::new();
    project.write(".env", "HF_HUB_OFFLINE=1\nHF_HUB_CACHE=empty\n");
    let mut command = project.command("generate hi");
    let output = command.env_remove("HF_HUB_CACHE").env_remove("HF_HUB_OFFLINE").output().unwrap();
    assert!(
        String::from_utf8_lossy(&output.stderr)
            .contains("is not in the cache, and HF_HUB_OFFLINE is set")
    );
}
