//! The kernels that CUDA runs, through wgpu. `scripts/test.sh` installs a software device.

use rlcore::Json;
use serde_json::json;

use crate::{Project, findings};

#[track_caller]
fn doctor(project: &Project, arguments: &str) -> Vec<Json> {
    let output = project
        .command(&format!("doctor --gpu --device wgpu --json {arguments}"))
        .output()
        .unwrap();
    let rows = findings(&output);
    let log = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && !log.contains("graph capture failed"), "{rows:#?}\n{log}");
    rows
}

fn agrees_with_the_cpu(precision: &str) {
    let rows =
        doctor(&Project::new(), &format!("--only kernels,step --set model.precision={precision}"));
    assert!(rows[0]["detail"].as_str().unwrap().ends_with(precision));
    assert_eq!(
        rows.iter().filter(|row| row["status"] == "ok" && row["gap"].is_number()).count(),
        16
    );
}

#[test]
#[ignore = "needs a Vulkan device"]
fn every_kernel_and_a_step_agree_with_the_cpu_in_f32() {
    agrees_with_the_cpu("f32");
}

/// The software device has no bf16. With f16 the same code mixes 16-bit activations and f32.
#[test]
#[ignore = "needs a Vulkan device"]
fn every_kernel_and_a_step_agree_with_the_cpu_in_f16() {
    agrees_with_the_cpu("f16");
}

#[test]
#[ignore = "needs a Vulkan device"]
fn a_run_trains_as_on_the_cpu_and_resumes_there() {
    let project = Project::new();
    let train = |run: &str, more: &str| {
        project.run(&format!("train tiny.toml --out {run} --set model.quant=nf4 {more}"))
    };
    let expected = train("cpu", "--steps 2");
    let found = [train("card", "--steps 1 --set device=wgpu"), train("card", "--steps 2 --resume")]
        .concat();
    for key in ["reward", "entropy", "grad_norm", "kl"] {
        let column =
            |rows: &[Json]| tests::floats(&rows.iter().map(|row| row[key].clone()).collect());
        tests::assert_close(&column(&found), &column(&expected), 1e-4);
    }
    assert!(found[0]["logprob_gap"].as_f64().unwrap() < 1e-5);
}

#[test]
#[ignore = "needs a Vulkan device"]
fn the_plan_is_within_a_tenth_of_what_cubecl_reserves() {
    let project = Project::new();
    let shape = json!({
        "model_type": "qwen2", "num_hidden_layers": 2, "hidden_size": 256, "intermediate_size": 1024,
        "num_attention_heads": 4, "num_key_value_heads": 2, "vocab_size": 8192, "max_position_embeddings": 4096,
    });
    project.write("shape.json", &shape.to_string());
    let workload = "--set memory.prompt_tokens=1000 --set sampling.max_new_tokens=8 --set sampling.group_size=2";
    let rows = doctor(&project, &format!("--only memory --shape shape.json {workload}"));
    let [peak, planned] =
        ["peak_bytes", "planned_bytes"].map(|key| rows[rows.len() - 1][key].as_f64().unwrap());
    println!("{planned} bytes planned, and {peak} reserved");
    assert!((planned / peak - 1.0).abs() <= 0.1, "{planned} planned, and {peak} reserved");
}
