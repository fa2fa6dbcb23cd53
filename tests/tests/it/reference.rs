//! Checks against a folder of values from transformers, PEFT and TRL.

use std::path::Path;

use burn::tensor::{Device, TensorData};
use kernels::{NF4_LEVELS, NestedScales, Nf4, Weight};
use rlcore::{Config, Episode, Group, Json, Matrices, Message, Request, Seed, Task, Weights, text};
use rltrain::{Algorithm, Batch, Datum, Metrics, Policy, Sequence, Step, accumulate};
use safetensors::SafeTensors;
use serde_json::json;
use tests::{FAMILIES, assert_close, assert_matrices_close, config, floats, ids, rows};

/// As in TRL's loss of that name, which made the values.
const PAPERS_GRPO: &str = "algorithm.grpo.reduction=sequence_mean";

/// The config of a family's model with its adapter.
pub fn adapted(family: &Path, settings: &[&str]) -> Config {
    let adapter = format!("model.adapter={}", family.join("adapter").display());
    let own = [&adapter, "model.lora.rank=4", "model.lora.alpha=12", "sampling.temperature=0.7"];
    config(&family.join("model"), &[&own, settings].concat())
}

/// The log-probs of rows with `prompt_ids` and `completion_ids`, from one batch.
pub fn score(policy: &dyn Policy, rows: &[Json], temperature: f64, weights: Weights) -> Vec<f32> {
    let sequence =
        |row: &Json| Sequence::new(&ids(&row["prompt_ids"]), &ids(&row["completion_ids"])).unwrap();
    let batch = Batch::new(&rows.iter().map(sequence).collect::<Vec<_>>(), temperature);
    batch.by_sequence(&policy.logprobs(&batch, weights).unwrap()).concat()
}

pub fn column(rows: &[Json], key: &str) -> Vec<f32> {
    rows.iter().flat_map(|row| floats(&row[key])).collect()
}

/// One single-turn episode for each row, which may also give a `reward`, a `stop` and the
/// sampler's `logprobs`.
pub fn group(rows: &[Json]) -> Group {
    let episode = |row: &Json| {
        let turn = json!({
            "context": row["prompt_ids"], "sampled": row["completion_ids"], "policy_version": 0,
            "logprobs": row.get("logprobs").unwrap_or(&json!(vec![0.0; ids(&row["completion_ids"]).len()])),
            "stop": row.get("stop").unwrap_or(&json!("token")),
        });
        let trace = json!({
            "role": "solver", "segments": [{ "turns": [turn] }], "messages": [], "scores": {},
            "reward": row.get("reward").unwrap_or(&json!(0.0)),
        });
        Ok(Episode::new(vec![serde_json::from_value(trace).unwrap()]))
    };
    Group::new(Task::default(), rows.iter().map(episode).collect())
}

/// The loss and gradient of one update, after `adjust` has had the algorithm's data.
pub fn update(
    config: &Config,
    groups: &[Group],
    adjust: impl FnOnce(&mut Vec<Datum>),
) -> (Metrics, Matrices) {
    let mut policy = config.build::<dyn Policy>().unwrap();
    let mut algorithm = config.build::<dyn Algorithm>().unwrap();
    let mut data = algorithm.credit(&Step::new(groups, config, policy.as_ref())).unwrap();
    adjust(&mut data);
    let mut metrics = Metrics::default();
    accumulate(policy.as_mut(), algorithm.as_ref(), groups, &mut data, config, &mut metrics)
        .unwrap();
    (metrics, policy.gradients().unwrap())
}

pub fn check_logprobs(root: &Path, settings: &[&str]) {
    for family in FAMILIES.map(|family| root.join(family)) {
        let rows = rows(&family.join("logprobs.jsonl"));
        let base = config(&family.join("model"), settings).build::<dyn Policy>().unwrap();
        for weights in [Weights::Reference, Weights::Current] {
            assert_close(&score(base.as_ref(), &rows, 1.0, weights), &column(&rows, "base"), 2e-4);
        }
        let policy = adapted(&family, settings).build::<dyn Policy>().unwrap();
        assert_close(
            &score(policy.as_ref(), &rows, 0.7, Weights::Current),
            &column(&rows, "adapter"),
            2e-4,
        );
        let policy = adapted(&family, &[settings, &["model.quant=nf4"]].concat())
            .build::<dyn Policy>()
            .unwrap();
        assert_close(
            &score(policy.as_ref(), &rows, 0.7, Weights::Current),
            &column(&rows, "nf4_adapter"),
            2e-4,
        );
    }
}

pub fn check_grpo(root: &Path, settings: &[&str]) {
    let dense = FAMILIES.map(|family| (family, "", "model.quant=none"));
    for (family, prefix, quant) in dense.into_iter().chain([("qwen2", "nf4.", "model.quant=nf4")]) {
        check_loss(&root.join(family), prefix, "grpo", &[settings, &[quant, PAPERS_GRPO]].concat());
    }
}

/// Where TRL's settings are not our defaults, they are given.
pub fn check_variants(root: &Path) {
    let variants: [(&str, &[&str]); 5] = [
        ("dr_grpo", &["sampling.max_new_tokens=32"]),
        // The batch's rewards are all 0, since its advantages are given.
        ("dapo", &["algorithm.dapo.filter=none"]),
        ("gspo", &["algorithm.gspo.clip_low=0.03", "algorithm.gspo.clip_high=0.04"]),
        ("cispo", &["algorithm.cispo.max_ratio=1.2"]),
        ("sapo", &[]),
    ];
    for (name, settings) in variants {
        check_loss(&root.join("qwen2"), "", name, settings);
    }
}

/// On CUDA in bf16, log-probs and GRPO's gradients may be twice as far off as PyTorch's are.
#[cfg(all(feature = "gpu", target_os = "linux"))]
pub fn check_bf16(root: &Path) {
    let mut peer =
        std::process::Command::new(concat!(env!("CARGO_TARGET_TMPDIR"), "/peers/bin/python"));
    peer.arg("-I").arg(tests::golden("../peers/bf16_errors.py"));
    let output = peer.args(FAMILIES.map(|family| root.join(family))).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let theirs: Vec<Json> =
        serde_json::Deserializer::from_slice(&output.stdout).into_iter().flatten().collect();
    assert_eq!(theirs.len(), FAMILIES.len());

    let norm =
        |values: &[f32]| values.iter().map(|value| f64::from(*value).powi(2)).sum::<f64>().sqrt();
    let distance =
        |a: &[f32], b: &[f32]| norm(&Vec::from_iter(a.iter().zip(b).map(|(a, b)| a - b)));
    let flat =
        |matrices: Matrices| Vec::from_iter(matrices.0.into_values().flat_map(|one| one.values));
    let mut worst: f64 = 0.0;
    for (name, theirs) in FAMILIES.iter().zip(theirs) {
        let family = root.join(name);
        let rows = rows(&root.join(name).join("logprobs.jsonl"));
        for (key, theirs) in theirs.as_object().unwrap() {
            let quant = if key.starts_with("nf4") { "model.quant=nf4" } else { "model.quant=none" };
            let settings = ["device=cuda", "model.precision=bf16", quant];
            let ours = if let Some(prefix) = key.strip_suffix("gradients") {
                let found = gradients_with_exact_clips(&family, prefix, &settings);
                let expected = flat(given_gradients(&family, prefix, "grpo"));
                distance(&flat(found), &expected) / norm(&expected)
            } else {
                let (config, temperature) = match key.as_str() {
                    "base" => (config(&family.join("model"), &settings), 1.0),
                    _ => (adapted(&family, &settings), 0.7),
                };
                let policy = config.build::<dyn Policy>().unwrap();
                let found = score(policy.as_ref(), &rows, temperature, Weights::Current);
                distance(&found, &column(&rows, key)) / (found.len() as f64).sqrt()
            };
            let theirs = theirs.as_f64().unwrap();
            println!("{name}, {key}: {ours:.4} against PyTorch's {theirs:.4}");
            assert!(ours.is_finite());
            worst = worst.max(ours / theirs);
        }
    }
    assert!(worst > 0.1 && worst <= 2.0, "{worst} times PyTorch's error");
}

/// GRPO's gradients, with just those tokens clipped that are in f32. A few lie within rounding of the
/// bound, and which side they fell on would outweigh all other error. PyTorch's side does the same.
#[cfg(all(feature = "gpu", target_os = "linux"))]
fn gradients_with_exact_clips(family: &Path, prefix: &str, settings: &[&str]) -> Matrices {
    let key = if prefix.is_empty() { "adapter" } else { "nf4_adapter" };
    let exact = rows(&family.join("logprobs.jsonl"));
    let settings = [settings, &[PAPERS_GRPO, "algorithm.grpo.clip_eps=0.99"]].concat();
    let clip = |index: usize, datum: &mut Datum| {
        let pairs = floats(&exact[index][key]).into_iter().zip(datum.old_logprobs.clone().unwrap());
        for (advantage, (new, old)) in datum.advantages.iter_mut().zip(pairs) {
            *advantage *= f32::from(((new - old).exp() - 1.0) * advantage.signum() <= 0.2);
        }
    };
    given_update(family, prefix, &settings, clip).1
}

/// The rows of the batch in a family's `losses.json`, and the groups that they make.
pub fn given_batch(family: &Path, prefix: &str) -> (Vec<Json>, Vec<Group>) {
    let given: Json = text::read_json(&family.join(format!("{prefix}losses.json"))).unwrap();
    let rows = given["batch"].as_array().unwrap();
    (rows.clone(), rows.chunks(4).map(group).collect())
}

/// One update on that batch, after `adjust` has had each datum.
fn given_update(
    family: &Path,
    prefix: &str,
    settings: &[&str],
    adjust: impl Fn(usize, &mut Datum),
) -> (Metrics, Matrices) {
    let (rows, groups) = given_batch(family, prefix);
    update(&adapted(family, settings), &groups, |data| {
        for (index, (datum, row)) in data.iter_mut().zip(&rows).enumerate() {
            datum.advantages.fill(row["advantage"].as_f64().unwrap() as f32);
            datum.old_logprobs = Some(floats(&row["old_logprobs"]));
            datum.reference_logprobs = Some(floats(&row["reference_logprobs"]));
            adjust(index, datum);
        }
    })
}

fn given_gradients(family: &Path, prefix: &str, name: &str) -> Matrices {
    Matrices::read(&family.join(format!("{prefix}{name}.gradients.safetensors"))).unwrap()
}

fn check_loss(family: &Path, prefix: &str, name: &str, settings: &[&str]) {
    let given: Json = text::read_json(&family.join(format!("{prefix}losses.json"))).unwrap();
    let chosen = format!("algorithm.use={name}");
    let (metrics, gradients) =
        given_update(family, prefix, &[settings, &[&chosen]].concat(), |_, _| {});
    let found = metrics.loss;
    let loss = given["losses"][name]["loss"].as_f64().unwrap();
    assert!((found - loss).abs() <= 1e-3 * loss.abs(), "{name}: {found} against {loss}");
    let clips = metrics.means().any(|(name, share)| name == "clip_fraction" && share > 0.05);
    assert_eq!(clips, name != "sapo", "{name}");
    assert_matrices_close(&gradients, &given_gradients(family, prefix, name), 1e-3);
}

pub fn check_nf4_bytes(root: &Path) {
    let file = std::fs::read(root.join("nf4.safetensors")).unwrap();
    let tensors = SafeTensors::deserialize(&file).unwrap();
    let bytes = |name: &str| tensors.tensor(name).unwrap().data();
    let floats = |name: &str| {
        bytes(name).as_chunks().0.iter().map(|b| f32::from_le_bytes(*b)).collect::<Vec<_>>()
    };
    let plain = Nf4::quantize(&TensorData::new(floats("weight"), [100, 320]));
    assert_eq!(floats("code"), NF4_LEVELS);
    assert!(plain.codes == bytes("packed") && plain.scales == floats("absmax"));
    let nested = NestedScales::quantize(&plain.scales);
    assert!(
        nested.codes == bytes("nested.absmax_codes") && nested.levels[..] == floats("nested.code")
    );
    // The offset is a mean, whose last bit depends on the order of the sum.
    assert_close(&[nested.offset], &floats("nested.offset"), 1e-8);
    assert_close(&nested.scales, &floats("nested.absmax"), 1e-6);
    let decoded = |matrix: &Nf4| {
        let rows = Weight::pack_nf4(matrix, &Device::flex()).rows(&(0..100).collect::<Vec<_>>());
        rows.try_into_vec_as::<f32>().unwrap()
    };
    assert!(decoded(&plain) == floats("dequantized"));
    assert_close(&decoded(&plain.with_nested_scales()), &floats("nested.dequantized"), 1e-6);
}

pub async fn check_smollm2(root: &Path) {
    let rows = rows(&root.join("smollm2-135m.jsonl"));
    let settings = ["sampling.temperature=0", "sampling.max_new_tokens=32"];
    let config = config(Path::new("HuggingFaceTB/SmolLM2-135M-Instruct"), &settings);
    let policy = config.build::<dyn Policy>().unwrap();
    assert_close(
        &score(policy.as_ref(), &rows, 1.0, Weights::Current),
        &column(&rows, "base"),
        2e-3,
    );
    for row in &rows {
        let messages: Vec<Message> = serde_json::from_value(row["messages"].clone()).unwrap();
        let prompt = policy.template().render(&messages).unwrap();
        assert_eq!(prompt, ids(&row["prompt_ids"]));
        let greedy =
            policy.sampler().sample(Request::new(prompt, config.sampling.clone(), Seed(0))).await;
        assert_eq!(greedy.unwrap().ids, ids(&row["completion_ids"]));
    }
}
