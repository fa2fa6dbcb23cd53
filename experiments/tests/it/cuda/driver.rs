//! The host's side: finding NVRTC, the kernels' cache, and a GPU that refuses something.

use std::fs;
use std::os::unix::fs::symlink;

use serde_json::json;

use super::{installed, rows, set};
use crate::{Project, findings};

const GENERATE: &str =
    "generate --model model --max-new-tokens 6 --set sampling.ignore_stop_tokens=true --json hi";

#[test]
#[ignore = "needs NVRTC"]
fn a_driver_without_a_suitable_nvrtc_gets_advice() {
    let (project, nvrtc) = (Project::new(), installed("13"));
    let refusal = |version: &str| {
        let variables =
            [("EMULATOR_NVRTC", nvrtc.to_str().unwrap()), ("EMULATOR_VERSION", version)];
        let output = project.emulate("train tiny.toml --set device=cuda", &variables);
        assert_eq!(output.status.code(), Some(2));
        String::from_utf8(output.stderr).unwrap()
    };
    let said = refusal("12000");
    assert!(said.contains("NVRTC 13.0 in") && said.contains("is newer than the driver"), "{said}");
    assert!(
        said.contains("pip install nvidia-cuda-{nvrtc,runtime,nvcc,cccl}-cu12==12.0.*"),
        "{said}"
    );
    assert!(
        refusal("11080")
            .contains("the NVIDIA driver is for CUDA 11.8. Install one for 12.0 or later")
    );
}

#[test]
#[ignore = "needs NVRTC"]
fn pips_nvrtc_takes_a_toolkits_headers_if_they_are_of_its_version() {
    let (project, whole) = (Project::new(), installed("13").join("nvidia/cu13"));
    for folder in ["pip/nvidia/cu13", "toolkit", "older/include/crt"] {
        fs::create_dir_all(project.path(folder)).unwrap();
    }
    symlink(whole.join("lib"), project.path("pip/nvidia/cu13/lib")).unwrap();
    symlink(whole.join("include"), project.path("toolkit/include")).unwrap();
    for header in ["cuda.h", "cuda_bf16.h", "crt/mma.h"] {
        project.write(&format!("older/include/{header}"), "#define CUDA_VERSION 12040\n#error\n");
    }
    let [pip, older, toolkit] =
        ["pip", "older", "toolkit"].map(|name| project.path(name).display().to_string());
    let variables = [("EMULATOR_NVRTC", &*pip), ("CUDA_HOME", &format!("{older}:{toolkit}"))];
    let output = project.emulate(GENERATE, &variables);
    assert!(String::from_utf8_lossy(&output.stderr).contains("NVRTC 13.0) in bf16"));
    assert_eq!(rows(output).len(), 1);
}

#[test]
#[ignore = "needs the emulator"]
fn a_second_start_compiles_nothing_and_a_damaged_cache_does_no_harm() {
    let project = Project::new();
    let start =
        || (rows(project.emulate(GENERATE, &[])), project.json("report.json")["compiled"].clone());
    let (answer, compiled) = start();
    assert!(compiled.as_u64() > Some(5));
    assert_eq!(start(), (answer.clone(), json!(0)));

    let folder = format!("cache/temper/{}", project.listing("cache/temper")[0]);
    for file in project.listing(&folder) {
        project.write(&format!("{folder}/{file}"), &"damaged".repeat(1000));
    }
    assert_eq!(start(), (answer, compiled));
}

/// The GPU has less memory than the plan is told.
#[test]
#[ignore = "needs the emulator"]
fn running_out_of_memory_tries_again_with_less() {
    let project = Project::new();
    let shape = json!({
        "num_hidden_layers": 16, "hidden_size": 256, "intermediate_size": 256, "num_attention_heads": 2,
        "num_key_value_heads": 2, "head_dim": 128, "max_position_embeddings": 4096, "layer_types": null,
    });
    tests::edit_json(&project.path("model/config.json"), &shape);
    let settings = set(
        "device=cuda model.decoder.random_weights=true memory.limit_gib=24 env.bench.prompt_tokens=1024
         memory.prompt_tokens=1024 sampling.group_size=2 sampling.max_new_tokens=8 train.batch_size=8
         train.micro_batch_tokens=16384 algorithm.grpo.kl_coef=0",
    );
    let train = format!("train --profile bench --model model --steps 2 --json {settings}");
    let output = project.emulate(&train, &[("EMULATOR_DRY", "1"), ("EMULATOR_MIB", "110")]);
    let (steps, log) = (findings(&output), String::from_utf8(output.stderr).unwrap());
    assert!(
        log.contains("while sampling, which goes on")
            && log.contains("trying again with micro-batches"),
        "{log}"
    );
    assert_eq!(steps.len(), 2, "{log}");
    assert!(!log.contains("graph capture failed"), "{log}");
    for step in steps {
        // A group's answers are alike, and a failed attempt is not counted.
        assert!(
            (8 * 1024..=8 * (1024 + 7)).contains(&step["trained_rows"].as_u64().unwrap()),
            "{step}"
        );
        assert_eq!(step["faults"], 0);
    }
}

/// The logits of 64 rows and of the smaller buckets take 68 MB, and those of 32 rows 29.
#[test]
#[ignore = "needs the emulator"]
fn running_out_of_memory_while_recording_leaves_recording_on() {
    let project = Project::new();
    tests::edit_json(&project.path("model/config.json"), &json!({ "vocab_size": 152_064 }));
    let settings = set(
        "device=cuda model.decoder.random_weights=true memory.limit_gib=24 env.bench.prompt_tokens=32
         sampling.group_size=32 sampling.max_new_tokens=4",
    );
    let train = format!("train --profile bench --model model --steps 1 --json {settings}");
    let output = project.emulate(&train, &[("EMULATOR_DRY", "1"), ("EMULATOR_MIB", "120")]);
    let log = String::from_utf8_lossy(&output.stderr).into_owned();
    assert!(
        log.contains("while sampling, which goes on") && !log.contains("graph capture failed"),
        "{log}"
    );
    assert_eq!(rows(output)[0]["faults"], 0);
    assert!(project.json("report.json")["replays"].as_u64() > Some(0));
}

#[test]
#[ignore = "needs the emulator"]
fn a_card_that_cannot_record_gives_the_same_answer() {
    let project = Project::new();
    let output = project.emulate(GENERATE, &[("EMULATOR_NO_GRAPHS", "1")]);
    let log = String::from_utf8_lossy(&output.stderr).into_owned();
    assert!(
        log.contains("since CUDA comes first") && log.contains("graph capture failed"),
        "{log}"
    );
    assert_eq!(rows(output), rows(project.emulate(GENERATE, &[])));
}
