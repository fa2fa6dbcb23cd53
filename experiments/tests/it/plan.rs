//! `temper plan`, and what `train` makes of it.

use rlcore::Json;
use serde_json::json;

use crate::{Project, succeeded};

const GIB: f64 = (1u64 << 30) as f64;

/// A project whose folder `7b` holds the shape of Qwen2.5-7B, and nothing else.
fn project() -> Project {
    let project = Project::new();
    let shape = json!({
        "model_type": "qwen2", "num_hidden_layers": 28, "hidden_size": 3584, "intermediate_size": 18944,
        "num_attention_heads": 28, "num_key_value_heads": 4, "vocab_size": 152064,
        "max_position_embeddings": 32768, "torch_dtype": "bfloat16",
    });
    std::fs::create_dir(project.path("7b")).unwrap();
    project.write("7b/config.json", &shape.to_string());
    project.write("7b.toml", include_str!("../../profiles/qwen7b_grpo.toml"));
    // That profile would ask whatever listens at the default address.
    project.write(".env", "OAI_BASE_URL=none");
    project
}

fn plan(project: &Project, arguments: &str) -> Json {
    let plan = project.run(&format!("plan 7b.toml --model 7b {arguments}")).remove(0);
    let parts = plan["parts"].as_object().unwrap().values().map(|bytes| bytes.as_u64().unwrap());
    assert_eq!(plan["peak_bytes"], parts.fold(0, u64::saturating_add));
    plan
}

#[test]
fn a_7b_model_fits_the_gpus_that_the_docs_name() {
    let project = project();
    let short =
        "--set model.lora.rank=32 --set sampling.group_size=8 --set sampling.max_new_tokens=256";
    let short = plan(&project, &format!("--memory-gib 24 {short}"));
    assert!(short["peak_bytes"].as_f64().unwrap() < 8e9, "{short:#}");
    // 6.5 billion weights at 4.5 bits, and the head in bf16.
    assert_eq!(short["parts"]["weights"], 6_525_288_448u64 * 9 / 16 + 152_064 * 3584 * 2);

    let long = plan(&project, "--memory-gib 22 --set train.batch_size=1 --set train.grad_accum=1");
    assert!(long["fits"] == true && long["peak_bytes"].as_f64().unwrap() <= 22.0 * GIB, "{long:#}");
    assert!(long["sizes"]["cache_tokens"].as_u64().unwrap() >= 4 * 32_768, "{long:#}");
    assert_eq!(plan(&project, "--memory-gib 22")["fits"], true);
}

#[test]
fn sampling_ahead_keeps_the_cache_beside_learning() {
    let project = project();
    let plan = |staleness: u8| {
        let set = format!("--set sampling.max_new_tokens=4096 --set train.staleness={staleness}");
        plan(&project, &format!("--memory-gib 16 {set}"))
    };
    let [in_turn, ahead] = [0, 1].map(plan);
    assert_eq!(in_turn["phases"]["learning"]["cache"], 0);
    let phases = &ahead["phases"];
    assert!(ahead["fits"] == true && phases["learning"]["cache"] == phases["sampling"]["cache"]);
    assert!(ahead["sizes"]["cache_tokens"].as_u64() < in_turn["sizes"]["cache_tokens"].as_u64());
}

#[test]
fn whole_groups_leave_the_cache_its_share_and_the_cpu_half_of_what_is_spare() {
    let (project, long) =
        (project(), "--set sampling.group_size=8 --set sampling.max_new_tokens=4096");
    let both = |more: &str| {
        [0, 2048].map(|rows| {
            plan(&project, &format!("{long} {more} --set train.micro_batch_tokens={rows}"))
        })
    };
    let [whole, small] = both("--memory-gib 14 --set train.staleness=1");
    let cache = |plan: &Json| plan["sizes"]["cache_tokens"].as_f64().unwrap();
    assert!(whole["fits"] == true && cache(&whole) > 0.8 * cache(&small), "{whole:#}");

    let learning = |plan: &Json| {
        plan["phases"]["learning"]
            .as_object()
            .unwrap()
            .values()
            .filter_map(Json::as_f64)
            .sum::<f64>()
    };
    let [whole, small] =
        both("--set device=cpu --set memory.limit_gib=20").each_ref().map(learning);
    assert!(whole > small && whole <= (small + 20.0 * GIB) / 2.0, "{whole} against {small}");
}

#[test]
fn less_memory_lowers_the_sizes_and_then_names_a_setting_that_helps() {
    let project = project();
    let wide = "--set sampling.max_new_tokens=1024 --set train.micro_batch_tokens=16384";
    let [roomy, tight] =
        ["24", "9"].map(|gib| plan(&project, &format!("{wide} --memory-gib {gib}")));
    assert_eq!(
        (&roomy["sizes"]["micro_batch_tokens"], &tight["fits"]),
        (&json!(16384), &json!(true))
    );
    assert!(tight["sizes"]["micro_batch_tokens"].as_u64().unwrap() < 8192);

    let refused = plan(&project, "--memory-gib 12");
    assert_eq!(refused["fits"], false);
    let lower = refused["advice"]
        .as_str()
        .unwrap()
        .strip_prefix("To fit, lower `")
        .unwrap()
        .replace("` to ", "=");
    assert_eq!(plan(&project, &format!("--memory-gib 12 --set {lower}"))["fits"], true);
    assert!(plan(&project, "--memory-gib 4")["advice"].as_str().unwrap().contains("smaller model"));

    // There are no weights to read, so this is before any loading.
    let said = project.fail(
        2,
        "train 7b.toml --model 7b --tasks tasks.jsonl --set device=cpu --set memory.limit_gib=16 \
         --set executors.use=['python']",
    );
    assert!(
        said.contains("but 16.00 GiB are available. To fit, lower `sampling.max_new_tokens` to"),
        "{said}"
    );
    assert!(!project.path("runs").exists());
}

#[test]
fn an_adapter_past_a_gpus_indices_is_refused() {
    let said =
        project().fail(2, "plan 7b.toml --model 7b --memory-gib 139 --set model.lora.rank=2048");
    assert!(said.ends_with("adapter can have at most 1664"), "{said}");
}

#[test]
fn a_group_of_the_7b_is_one_micro_batch_that_keeps_its_activations() {
    let lengths = "--set memory.prompt_tokens=512 --set sampling.max_new_tokens=1024";
    let plan = plan(&project(), &format!("--memory-gib 24 {lengths}"));
    let size = |key: &str| plan["sizes"][key].as_f64().unwrap();
    assert!(size("micro_batch_tokens") >= 4608.0 && size("chunk_tokens") == 4096.0, "{plan:#}");
    assert!(size("activation_bytes") > 4608.0 * 3e6, "{plan:#}");
    assert!(plan["peak_bytes"].as_f64().unwrap() <= 0.95 * 24.0 * GIB, "{plan:#}");
}

#[test]
fn extreme_settings_overflow_nothing() {
    let largest = "sampling.group_size=65536 train.batch_size=65536 train.grad_accum=65536 model.lora.rank=1664 \
                   train.micro_batch_tokens=1073741824 memory.prompt_tokens=1073741824 sampling.max_new_tokens=1073741824";
    let arguments = format!("--memory-gib 1e-9 --set {}", largest.replace(' ', " --set "));
    assert_eq!(plan(&project(), &arguments)["fits"], false);
}

#[test]
fn the_headline_experiment_takes_its_smoke_step_with_another_model() {
    let project = Project::new();
    let run = |arguments: &str| {
        project.command_of(env!("CARGO_BIN_EXE_qwen7b_grpo"), arguments).output().unwrap()
    };
    let shown = succeeded(run("--show-config"));
    for setting in [
        "model.quant = \"nf4\"",
        "model.lora.rank = 64",
        "sampling.max_new_tokens = 65536",
        "train.steps = -1",
    ] {
        assert!(shown.contains(setting), "{setting}");
    }
    let output = run(
        "--profile smoke --model model --tasks bundled:train --out run --set device=cpu --set sampling.max_new_tokens=65536",
    );
    let log = String::from_utf8_lossy(&output.stderr).into_owned();
    assert!(
        output.status.success() && log.contains("clamped to the model's context: 512 tokens"),
        "{log}"
    );
    assert_eq!(project.log("run", "metrics.jsonl").len(), 1);
}

#[test]
fn the_gke_experiment_fits_a_gpu_of_24_gb() {
    let project = project();
    // Qwen2.5-Coder-1.5B.
    let shape = json!({
        "model_type": "qwen2", "num_hidden_layers": 28, "hidden_size": 1536, "intermediate_size": 8960,
        "num_attention_heads": 12, "num_key_value_heads": 2, "vocab_size": 151936,
        "max_position_embeddings": 32768, "torch_dtype": "bfloat16", "tie_word_embeddings": true,
    });
    project.write("7b/config.json", &shape.to_string());
    project.write("7b.toml", include_str!("../../profiles/gke_django.toml"));
    for profile in ["", " --profile agent"] {
        assert_eq!(plan(&project, &format!("--memory-gib 22{profile}"))["fits"], true);
    }
}
