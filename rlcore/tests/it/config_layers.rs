//! Which layer wins, and how values are read and written.

use std::process::Command;

use rlcore::config::{Device, Sources};
use rlcore::{Config, Env};
use serde_json::json;

use crate::fakes::{config, refusal};

const FILE: &str = r#"
[default]
seed = 1
train = { steps = 1, batch_size = 1, grad_accum = 1, epochs = 2, lr = 0.5 }
env = { use = "single_turn", single_turn = { turns = 3 } }

[long]
train = { steps = 2, batch_size = 2, grad_accum = 2 }

[Wide]
train.batch_size = 3

[repair]
env = { use = "repair", repair = { scale = 2 } }
"#;

fn with_profiles(profiles: &[&str]) -> Config {
    let file = Sources::text("run.toml", FILE).unwrap();
    profiles.iter().try_fold(file, |all, one| all.profile(one)).unwrap().resolve().unwrap()
}

#[test]
fn profiles_stack_in_the_order_given() {
    let sizes = |profiles: &[&str]| {
        let train = with_profiles(profiles).train.clone();
        (train.steps, train.batch_size, train.epochs, train.save_every)
    };
    assert_eq!(sizes(&[]), (1, 1, 2, 10));
    assert_eq!(sizes(&["long", "wide"]), (2, 3, 2, 10));
    assert_eq!(sizes(&["WIDE", "long"]), (2, 2, 2, 10));
}

#[test]
fn one_plugins_keys_do_not_leak_into_the_next() {
    let values = with_profiles(&["repair"]).values().unwrap();
    assert_eq!(
        (&values["env.repair.turns"], &values["env.repair.scale"]),
        (&json!(0), &json!(2.0))
    );
    assert!(!values.contains_key("env.single_turn.turns"));
}

#[test]
fn flags_give_exactly_the_values_that_a_file_would() {
    let file = r#"[default]
        seed = 9007199254740993
        device = "cpu"
        model = { name = "123", adapter = "a=b", lora.rank = 4 }
        prompt = { system = " it's [x] ", template = "{prompt} Go." }
        train = { lr = 1e-4, steps = -1, warmup_steps = 10000, shuffle_rewards = true }
        sampling = { stop = ["\n\n", "]"], top_p = 0.95, temperature = 1.0 }
        env.single_turn.scale = 0.1
        rewards.length.weight = -0.3"#;
    let flags = [
        "seed=9007199254740993",
        "device=CPU",
        "model.name=123",
        "model.adapter=a=b",
        "model.lora={rank=4}",
        r#"prompt.system=" it's [x] ""#,
        "prompt.template={prompt} Go.",
        "train.lr = 1e-4",
        "train.steps=5",
        "train.steps=-1",
        "train.warmup_steps=10_000",
        "train.shuffle_rewards=True",
        r#"sampling.stop=["\n\n", ']']"#,
        "sampling.top_p=.95",
        "sampling.temperature=1",
        "env.single_turn.scale=0.1",
        "rewards.length.weight=-0.3",
    ];
    let flagged = config("", &flags).unwrap();
    assert_eq!(flagged.values().unwrap(), config(file, &[]).unwrap().values().unwrap());
    assert_eq!((flagged.train.lr, flagged.device), (1e-4, Device::Cpu));
}

#[test]
fn the_written_config_resolves_to_itself() {
    let flags = [
        "train.lr=3e-5",
        "prompt.system=Say \"no\"\\\nand é",
        "model.adapter=start",
        "rewards.pass.weight=0",
        "rewards.length.scale=0.1",
    ];
    for first in [config("", &[]).unwrap(), config(FILE, &flags).unwrap()] {
        let written = first.to_toml().unwrap();
        let second = config(&written, &[]).unwrap();
        assert_eq!(*first, *second);
        assert_eq!(first.values().unwrap(), second.values().unwrap());
        assert_eq!(written, second.to_toml().unwrap());
    }
}

#[test]
fn a_runs_config_replaces_the_default_profile_and_keeps_the_others() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("config.toml");
    std::fs::write(&path, "\u{feff}[default]\r\ntrain.lr = 0.25\r\n").unwrap();
    let sources = Sources::text("run.toml", FILE).unwrap().default_from(&path).unwrap();
    let config = sources.profile("long").unwrap().resolve().unwrap();
    assert_eq!((config.seed, config.train.lr, config.train.steps), (0, 0.25, 2));
}

#[test]
fn a_plugin_can_be_built_by_name() {
    let config = config("", &[]).unwrap();
    assert!(config.build_named::<dyn Env>("repair", json!({})).is_ok());
    assert!(refusal(config.build_named::<dyn Env>("repar", json!({}))).contains("mean `repair`"));
}

/// The working folder and the environment belong to the whole process, so the test `name` runs
/// again in a child that has its own. This returns true in that child.
fn in_child(name: &str, dotenv: &str, variables: &[(&str, &str)]) -> bool {
    if std::env::var_os("RLCORE_TEST_CHILD").is_some() {
        return true;
    }
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join(".env"), dotenv).unwrap();
    let mut child = Command::new(std::env::current_exe().unwrap());
    child.args(["--exact", &format!("config_layers::{name}")]).current_dir(&folder);
    for (name, _) in std::env::vars_os() {
        if name.to_str().is_some_and(|name| name.starts_with("TEMPER_") || name == "HF_MODEL") {
            child.env_remove(name);
        }
    }
    let output = child.env("RLCORE_TEST_CHILD", "1").envs(variables.to_vec()).output().unwrap();
    let stdout = String::from_utf8_lossy(&output.stdout);
    assert!(stdout.contains("1 passed"), "{stdout}");
    false
}

#[test]
fn each_layer_beats_those_before_it() {
    let dotenv = "\u{feff}# Ours\r\nTEMPER_TRAIN__BATCH_SIZE=4\r\nexport TEMPER_TRAIN__GRAD_ACCUM = 4\r\n\r\n\
        TEMPER_SEED=4\r\nHF_MODEL=\"my/model\" # small\r\nTEMPER_WORKER_TOKEN=secret ";
    let variables = [("TEMPER_TRAIN__GRAD_ACCUM", "5"), ("TEMPER_SEED", "5")];
    if in_child("each_layer_beats_those_before_it", dotenv, &variables) {
        let sources = Sources::text("run.toml", FILE).unwrap().profile("long").unwrap();
        let config = sources.environment().unwrap().assign("seed=6").unwrap().resolve().unwrap();
        let values = config.values().unwrap();
        for (key, value, source) in [
            ("train.save_every", json!(10), "built-in defaults"),
            ("train.epochs", json!(2), "run.toml [default]"),
            ("train.steps", json!(2), "run.toml [long]"),
            ("train.batch_size", json!(4), "TEMPER_TRAIN__BATCH_SIZE in .env"),
            ("model.name", json!("my/model"), "HF_MODEL in .env"),
            ("train.grad_accum", json!(5), "TEMPER_TRAIN__GRAD_ACCUM in the environment"),
            ("seed", json!(6), "--set"),
        ] {
            assert_eq!((&values[key], config.source(key)), (&value, source), "{key}");
        }
        assert!(!config.to_toml().unwrap().contains("secret"));
    }
}

#[test]
fn a_broken_dotenv_line_is_named_but_not_quoted() {
    let dotenv = "NOTE='top secret'\n\nOAI_API_KEY=top secret\nB=1\n";
    if in_child("a_broken_dotenv_line_is_named_but_not_quoted", dotenv, &[]) {
        let message = refusal(Sources::default().environment());
        assert!(message.starts_with(".env, line 3: ") && !message.contains("secret"), "{message}");
    }
}

#[test]
fn another_programs_lines_in_dotenv_are_left_alone() {
    let dotenv = "[section]\nTITLE=My app\nNOTE='unclosed\nOWNER=me\nsource other.sh\n\
        HF_MODEL='my/model'\nKEY=\"-----BEGIN\nTEMPER_TRAIN__STEPS=1\n-----END\" # PEM\n\
        URL: http://a\nOAI_MODEL=${OWNER}/sage\nLAST=it's\nTEMPER_TRAIN__LR=0.5";
    if in_child("another_programs_lines_in_dotenv_are_left_alone", dotenv, &[]) {
        let config = Sources::default().environment().unwrap().resolve().unwrap();
        assert_eq!((&*config.model.name, &*config.oai.model), ("my/model", "me/sage"));
        assert!(config.train.lr == 0.5 && config.is_default("train.steps"));
    }
}

#[test]
fn a_misspelt_variable_is_refused() {
    if in_child("a_misspelt_variable_is_refused", "", &[("TEMPER_TRAIN__STPES", "1")]) {
        let message = refusal(Sources::default().environment().unwrap().resolve());
        let start = "`train.stpes` (from TEMPER_TRAIN__STPES in the environment): unknown key";
        assert!(message.starts_with(start) && message.contains("mean `steps`"), "{message}");
    }
}

#[test]
fn a_dotenv_value_that_keeps_doubling_is_refused() {
    let dotenv = format!("A=xx\n# Twice\n{}HF_MODEL=$A", "A=${A}${A}\n".repeat(60));
    if in_child("a_dotenv_value_that_keeps_doubling_is_refused", &dotenv, &[]) {
        let message = refusal(Sources::default().environment());
        assert!(message.starts_with(".env, line 18: the value is longer than"), "{message}");
    }
}

#[test]
fn a_config_that_nests_or_grows_without_bound_is_refused() {
    let key = ["a"; 70].join(".");
    let tables = format!("{}1{}", format!("{{{key}=").repeat(70), "}".repeat(70));
    let file = tempfile::NamedTempFile::new().unwrap();
    file.as_file().set_len(2 << 20).unwrap();
    for sources in [
        Sources::text("run.toml", &format!("[default]\nprompt = {tables}")),
        Sources::default().assign(&format!("prompt={tables}")),
        Sources::default().assign(&format!("{}=1", ["a"; 100_000].join("."))),
        Sources::file(file.path()),
    ] {
        let message = refusal(sources);
        assert!(message.contains("the limit of"), "{message:.200}");
    }
}

#[test]
fn keys_may_be_in_any_letter_case() {
    let values = |file: &str, assignment| {
        let sources = Sources::text("run.toml", file).unwrap().assign(assignment).unwrap();
        sources.resolve().unwrap().values().unwrap()
    };
    let capitals = FILE.replace("train", "Train").replace("epochs", "EPOCHS");
    assert_eq!(values(&capitals, "Model.LoRA.Rank=4"), values(FILE, "model.lora.rank=4"));
    let twice = Sources::text("run.toml", "[default]\nseed = 1\nSeed = 2");
    assert!(refusal(twice).contains("given twice"));
}
