//! Distillation's loss and gradients, against TRL's.

use futures::executor::block_on;
use rlcore::{Group, Json, Matrices, Scorer, text};
use tests::{assert_matrices_close, golden};

use crate::reference::{adapted, given_batch, update};

/// The loss and gradients of `qwen2` with its adapter, when `qwen3` is its teacher.
fn distil(beta: &Json, top_k: &Json, settings: &[&str]) -> (f64, Matrices) {
    let teacher = golden("qwen3/model").display().to_string();
    let keys = format!("algorithm.distill={{teacher='{teacher}',beta={beta},top_k={top_k}}}");
    let config = adapted(&golden("qwen2"), &[&["algorithm.use=distill", &keys], settings].concat());
    let (_, groups) = given_batch(&golden("qwen2"), "");
    let scorer = config.for_teacher(&teacher).build::<dyn Scorer>().unwrap();
    let traces = groups.iter().flat_map(Group::traces);
    let segments = Vec::from_iter(traces.map(|(_, trace)| &trace.segments[0]));
    let scored = block_on(scorer.score(&segments, top_k.as_u64().unwrap() as usize)).unwrap();
    let (metrics, gradients) = update(&config, &groups, |data| {
        data.iter_mut().zip(scored).for_each(|(datum, one)| datum.teacher_logprobs = Some(one));
    });
    (metrics.loss, gradients)
}

fn check(names: &[&str], settings: &[&str], share: f64) {
    let given: Json = text::read_json(&golden("qwen2/distill.json")).unwrap();
    for name in names {
        let (found, gradients) = distil(&given[name]["beta"], &given[name]["top_k"], settings);
        let loss = given[name]["loss"].as_f64().unwrap();
        assert!((found - loss).abs() <= share * loss, "{name}: {found} against {loss}");
        let path = golden(&format!("qwen2/distill.{name}.gradients.safetensors"));
        assert_matrices_close(&gradients, &Matrices::read(&path).unwrap(), share);
    }
}

#[test]
fn the_loss_and_gradients_match_trl() {
    check(&["reverse", "forward", "between", "top_1"], &[], 1e-3);
    check(&["top_1"], &["memory.chunk_tokens=16", "train.micro_batch_tokens=100"], 1e-3);
}

#[test]
fn fewer_tokens_give_a_lower_bound_that_rises_to_the_whole() {
    let losses = [0, 5, 50, 272].map(|top_k| distil(&1.0.into(), &top_k.into(), &[]).0);
    assert!(losses[0] > 0.0 && losses.is_sorted_by(|a, b| a < b), "{losses:?}");
}

#[test]
fn an_entropy_bonus_has_the_same_gradient_beside_a_teacher_as_alone() {
    let with = |bonus: &str| distil(&1.0.into(), &5.into(), &[bonus]).1;
    let (mut found, without) = (with("algorithm.entropy_coef=1"), with("algorithm.entropy_coef=0"));
    for (name, matrix) in &mut found.0 {
        matrix.values.iter_mut().zip(&without.0[name].values).for_each(|(a, b)| *a -= b);
    }
    let alone = ["algorithm.entropy_coef=1", "algorithm.grpo.kl_coef=0"];
    let (_, groups) = given_batch(&golden("qwen2"), "");
    assert_matrices_close(
        &found,
        &update(&adapted(&golden("qwen2"), &alone), &groups, |_| {}).1,
        1e-3,
    );
}

#[test]
#[cfg(feature = "gpu")]
#[ignore = "needs a Vulkan device"]
fn the_portable_gpu_kernels_match_trl() {
    check(&["reverse"], &["device=wgpu"], 1e-3);
}

/// The bound is what bf16 leaves of a gradient. A wrong term would be far past it.
#[test]
#[cfg(all(feature = "gpu", target_os = "linux"))]
#[ignore = "needs the emulator"]
fn the_tensor_core_kernels_are_close_to_trl() {
    tests::on_emulator(|| check(&["reverse"], &["device=cuda", "model.precision=bf16"], 0.05));
}
