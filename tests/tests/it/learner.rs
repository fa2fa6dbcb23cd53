//! Credit, masking, accumulation and the optimiser.

use rlcore::{Config, Fault, Group, Json, Matrices, NotFinite, Weights};
use rltrain::{AdamW, Algorithm, Datum, Policy, Step};
use serde_json::json;
use tests::{FAMILIES, assert_close, assert_matrices_close, golden};

use crate::reference::{adapted, group, score, update};

fn qwen2(settings: &[&str]) -> Config {
    adapted(&golden("qwen2"), settings)
}

fn row(prompt: u32, len: u32, reward: Option<f32>) -> Json {
    let completion: Vec<u32> = (0..len).map(|at| 10 + at * (1 + len / 4)).collect();
    json!({ "prompt_ids": (prompt..prompt + 37).collect::<Vec<_>>(), "completion_ids": completion, "reward": reward })
}

/// The advantage of each episode that is trained on.
fn advantages(config: &Config, group: &Group) -> Vec<(usize, f32)> {
    let policy = config.build::<dyn Policy>().unwrap();
    let step = Step::new(std::slice::from_ref(group), config, policy.as_ref());
    let data = config.build::<dyn Algorithm>().unwrap().credit(&step).unwrap();
    data.iter().map(|datum| (datum.segment.trace.episode, datum.advantages[0])).collect()
}

fn is_zero(matrices: &Matrices) -> bool {
    matrices.0.values().all(|matrix| matrix.values.iter().all(|value| *value == 0.0))
}

#[test]
fn a_lone_scored_completion_has_no_advantage() {
    let group = group(&[row(0, 3, Some(1.0)), row(0, 4, None), row(0, 5, None)]);
    assert_eq!(advantages(&qwen2(&[]), &group), [(0, 0.0)]);
    let (metrics, gradients) = update(&qwen2(&[]), &[group], |_| {});
    assert!(metrics.loss == 0.0 && is_zero(&gradients));
    let refusal = qwen2(&["sampling.group_size=1"]).build::<dyn Algorithm>().err().unwrap();
    assert!(
        refusal.is::<rlcore::BadInput>()
            && refusal.to_string().contains("`sampling.group_size` is 1")
    );
}

#[test]
fn a_fault_does_not_move_the_baseline() {
    let mut group = group(&[row(0, 3, Some(1.0)), row(0, 4, Some(0.0))]);
    group.episodes.push(Err(Fault::new("the sandbox is down")));
    assert_eq!(
        advantages(&qwen2(&["algorithm.grpo.divide_by_std=false"]), &group),
        [(0, 0.5), (1, -0.5)]
    );
}

#[test]
fn by_default_a_micro_batch_holds_whole_groups_however_long() {
    // Each group has 37 + 8 * 399 rows, and the prompt would be repeated wherever one was cut.
    let completion = |prompt: u32, index: u32| {
        let mut row = row(prompt, 400, Some(index as f32));
        row["completion_ids"] = json!(vec![index; 400]);
        row
    };
    let groups =
        [0, 50].map(|prompt| group(&Vec::from_iter((0..8).map(|at| completion(prompt, at)))));
    for settings in [&[][..], &["train.micro_batch_tokens=5000"]] {
        let (metrics, _) = update(&adapted(&golden("llama"), settings), &groups, |_| {});
        assert_eq!(metrics.rows, 2 * (37 + 8 * 399));
    }
}

#[test]
fn any_micro_batch_split_gives_the_same_gradient() {
    let rows = |prompt| {
        [(1, 1.0), (3, 0.0), (5, 0.3), (7, 0.9)].map(|(len, reward)| row(prompt, len, Some(reward)))
    };
    let groups = [group(&rows(0)), group(&rows(50))];
    let away_from_the_reference = |data: &mut Vec<Datum>| {
        data.iter_mut()
            .for_each(|datum| datum.reference_logprobs = Some(vec![-6.0; datum.weights.len()]));
    };
    for (family, reduction) in
        FAMILIES.into_iter().zip(["sequence_mean", "token_mean", "token_mean"])
    {
        let reduction = format!("algorithm.grpo.reduction={reduction}");
        let run = |split: &str| {
            update(
                &adapted(&golden(family), &[&reduction, split]),
                &groups,
                away_from_the_reference,
            )
        };
        let (whole, expected) = run("train.batch_size=2");
        let mut rows_seen = vec![whole.rows];
        for split in
            ["train.batch_size=1", "train.micro_batch_tokens=42", "train.micro_batch_tokens=1"]
        {
            let (metrics, gradients) = run(split);
            assert!((metrics.loss - whole.loss).abs() < 1e-6);
            assert_matrices_close(&gradients, &expected, 1e-5);
            rows_seen.push(metrics.rows);
        }
        // Each prompt of 37 tokens is stored once for its group, twice, and then once for each
        // completion.
        assert_eq!(rows_seen, [88, 88, 170, 320]);
    }
}

#[test]
fn masked_tokens_leave_the_denominator() {
    let mut cut = row(0, 8, Some(1.0));
    cut["stop"] = "length".into();
    let unit_loss =
        |data: &mut Vec<Datum>| data.iter_mut().for_each(|datum| datum.advantages.fill(-1.0));
    for reduction in
        ["algorithm.grpo.reduction=token_mean", "algorithm.grpo.reduction=sequence_mean"]
    {
        let config = qwen2(&[reduction, "algorithm.grpo.mask_truncated=true"]);
        assert_eq!(
            update(&config, &[group(&[row(0, 2, Some(0.0)), cut.clone()])], unit_loss).0.loss,
            1.0
        );
        let (metrics, gradients) =
            update(&config, &[group(&[cut.clone(), cut.clone()])], unit_loss);
        assert!(metrics.loss == 0.0 && is_zero(&gradients));
        let masked_by_weight =
            update(&qwen2(&[reduction]), &[group(&[row(0, 10, Some(0.0))])], |data| {
                unit_loss(data);
                data[0].weights[2..].fill(0.0);
            });
        assert_eq!(masked_by_weight.0.loss, 1.0);
    }
}

#[test]
fn a_masked_slot_cannot_overflow() {
    let groups = [group(&[row(0, 3, Some(1.0)), row(0, 9, Some(0.0))])];
    let run = |old: f32, reference: f32| {
        let (metrics, gradients) = update(&qwen2(&[]), &groups, |data| {
            data[0].weights[1] = 0.0;
            data[0].old_logprobs = Some(vec![-6.0, old, -6.0]);
            data[0].reference_logprobs = Some(vec![-5.0, reference, -5.0]);
        });
        (metrics.loss, metrics.means().collect::<Vec<_>>(), gradients)
    };
    let tame = run(-1.0, -1.0);
    assert!(tame.0.is_finite() && tame.2.is_finite() && !is_zero(&tame.2));
    assert!(
        run(-1e10, 0.0) == tame
            && run(0.0, 1e10) == tame
            && run(f32::NAN, f32::NEG_INFINITY) == tame
    );
}

#[test]
fn a_short_prompt_scores_the_same_beside_a_long_one() {
    let policy = qwen2(&[]).build::<dyn Policy>().unwrap();
    let short = json!({ "prompt_ids": [5, 6, 7], "completion_ids": [8, 9] });
    let long = json!({ "prompt_ids": (0..40).collect::<Vec<_>>(), "completion_ids": [1] });
    let beside = score(policy.as_ref(), &[long, short.clone()], 1.0, Weights::Current);
    assert_eq!(score(policy.as_ref(), &[short], 1.0, Weights::Current), beside[1..]);
}

#[test]
fn a_zero_variance_group_is_skipped_only_when_it_has_no_gradient() {
    let mixed = group(&[row(0, 3, Some(1.0)), row(0, 4, Some(0.0))]);
    let zero_variance = group(&[row(50, 3, Some(1.0)), row(50, 4, Some(1.0))]);
    let groups = [mixed, zero_variance];
    let (skipped, without_kl) = update(&qwen2(&["algorithm.grpo.kl_coef=0"]), &groups, |_| {});
    // The policy is still the reference, so KL adds nothing, and the denominators must agree.
    let (computed, with_kl) = update(&qwen2(&[]), &groups, |_| {});
    assert_eq!(2 * skipped.rows, computed.rows);
    assert_matrices_close(&without_kl, &with_kl, 1e-6);
}

#[test]
fn adamw_follows_pytorchs_formula_with_one_clip_for_all() {
    let settings =
        ["train.lr=0.01", "train.weight_decay=0.1", "train.max_grad_norm=2", "train.epsilon=1e-3"];
    let config = qwen2(&settings);
    let mut policy = config.build::<dyn Policy>().unwrap();
    let flat = |matrices: &Matrices| {
        matrices.0.values().flat_map(|matrix| matrix.values.clone()).collect::<Vec<_>>()
    };
    let mut gradients = policy.adapter().unwrap().weights;
    let mut state: Vec<_> =
        flat(&gradients).into_iter().map(|weight| [f64::from(weight), 0.0, 0.0]).collect();
    for (step, size) in (1..).zip([1.0, 1e-3, 0.1]) {
        let values = gradients.0.values_mut().flat_map(|matrix| &mut matrix.values);
        values.zip(1..).for_each(|(value, at)| *value = size * ((at * step) as f32).sin());
        policy.set_gradients(&gradients).unwrap();
        let norm =
            flat(&gradients).into_iter().map(|value| f64::from(value).powi(2)).sum::<f64>().sqrt();
        assert!(
            (policy.step(&AdamW::at_step(&config.train, 0)).unwrap() / norm - 1.0).abs() < 1e-5
        );
        for ([weight, mean, variance], gradient) in state.iter_mut().zip(flat(&gradients)) {
            let gradient = f64::from(gradient) * (2.0 / (norm + 1e-6)).min(1.0);
            (*mean, *variance) =
                (0.9 * *mean + 0.1 * gradient, 0.999 * *variance + 0.001 * gradient * gradient);
            let spread = (*variance / (1.0 - 0.999f64.powi(step))).sqrt() + 1e-3;
            *weight =
                *weight * (1.0 - 0.01 * 0.1) - 0.01 * *mean / (1.0 - 0.9f64.powi(step)) / spread;
        }
        let expected: Vec<f32> = state.iter().map(|[weight, ..]| *weight as f32).collect();
        assert_close(&flat(&policy.adapter().unwrap().weights), &expected, 1e-6);
        assert!(is_zero(&policy.gradients().unwrap()));
    }

    let before = policy.adapter().unwrap();
    gradients.0.values_mut().for_each(|matrix| matrix.values[0] = f32::NAN);
    policy.set_gradients(&gradients).unwrap();
    assert!(policy.step(&AdamW::at_step(&config.train, 0)).unwrap_err().is::<NotFinite>());
    assert!(policy.adapter().unwrap() == before);
}
