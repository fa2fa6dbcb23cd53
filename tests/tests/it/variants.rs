//! Worked values of each algorithm, and of the options for all, through the real learner.

use rlcore::{Config, Group, Json, Status, Verdict, Weights};
use rltrain::{Algorithm, Datum, Metrics, Policy, Step};
use serde_json::json;
use tests::{assert_close, assert_matrices_close, golden};

use crate::reference::{adapted, group, score, update};

/// `settings` that start with a dot are the algorithm's own.
fn config(name: &str, settings: &[&str]) -> Config {
    let own = |one: &&str| {
        if one.starts_with('.') { format!("algorithm.{name}{one}") } else { one.to_string() }
    };
    let all = Vec::from_iter(settings.iter().map(own).chain([format!("algorithm.use={name}")]));
    adapted(&golden("qwen2"), &Vec::from_iter(all.iter().map(String::as_str)))
}

fn row(len: usize, reward: f32) -> Json {
    let completion = Vec::from_iter((len..2 * len).map(|token| token % 256));
    json!({ "prompt_ids": [1, 2, 3], "completion_ids": completion, "reward": reward })
}

/// A group of completions of two tokens, each with its reward and whether it passed.
fn tested(completions: &[(f32, bool)]) -> Group {
    let mut group = group(&Vec::from_iter(completions.iter().map(|(reward, _)| row(2, *reward))));
    for (episode, (_, passed)) in group.episodes.iter_mut().flatten().zip(completions) {
        let status = if *passed { Status::Ok } else { Status::WrongAnswer };
        episode.traces[0].verdict = Some(Verdict::new(status, usize::from(*passed), 1));
    }
    group
}

fn credit(config: &Config, groups: &[Group]) -> Vec<Datum> {
    let policy = config.build::<dyn Policy>().unwrap();
    let step = Step::new(groups, config, policy.as_ref());
    config.build::<dyn Algorithm>().unwrap().credit(&step).unwrap()
}

fn advantages(config: &Config, rows: &[Json]) -> Vec<f32> {
    credit(config, &[group(rows)]).into_iter().flat_map(|datum| datum.advantages).collect()
}

/// One update on completions that each have an advantage, and for each token its log-ratio. The
/// reference lies that far above the policy, and the sampler that far below the old policy.
fn learn(config: &Config, completions: &[(f32, &[f32])]) -> Metrics {
    let policy = config.build::<dyn Policy>().unwrap();
    let mut rows = Vec::from_iter(completions.iter().map(|(_, gaps)| row(gaps.len(), 0.0)));
    let moved = |row: &Json, gaps: &[f32], times: f32| {
        let current = score(policy.as_ref(), std::slice::from_ref(row), 0.7, Weights::Current);
        Vec::from_iter(current.iter().zip(gaps).map(|(logprob, gap)| logprob + times * gap))
    };
    for (row, (_, gaps)) in rows.iter_mut().zip(completions) {
        row["logprobs"] = json!(moved(row, gaps, -2.0));
    }
    let adjust = |data: &mut Vec<Datum>| {
        for ((datum, row), (advantage, gaps)) in data.iter_mut().zip(&rows).zip(completions) {
            datum.advantages.fill(*advantage);
            datum.old_logprobs = Some(moved(row, gaps, -1.0));
            datum.reference_logprobs = Some(moved(row, gaps, 1.0));
        }
    };
    update(config, &[group(&rows)], adjust).0
}

#[test]
fn losses_have_their_worked_values() {
    let (up, down) = ([1.5_f32.ln()], [0.5_f32.ln()]);
    let two_lengths: &[(f32, &[f32])] = &[(-2.0, &[0.0]), (-1.0, &[0.0; 3])];
    type Case<'a> = (&'a str, &'a [&'a str], &'a [(f32, &'a [f32])], f32);
    let cases: [Case; 16] = [
        ("grpo", &[".kl_coef=1"], &[(0.0, &[0.5])], 0.148_721),
        ("grpo", &[".kl_coef=1"], &[(0.0, &[-0.5])], 0.106_531),
        ("grpo", &[".kl_coef=1", ".kl_estimator=k2"], &[(0.0, &[0.5])], 0.125),
        ("grpo", &[".kl_coef=1", ".kl_estimator=k3_corrected"], &[(0.0, &[0.5])], 0.245_200),
        ("dapo", &[".filter=none"], &[(1.0, &up)], -1.28),
        ("dapo", &[".filter=none"], &[(-1.0, &up)], 1.5),
        ("dapo", &[".filter=none"], &[(-1.0, &down)], 0.8),
        ("gspo", &[], &[(-1.0, &[0.1, 0.3])], 1.221_403),
        ("gspo", &[], &[(1.0, &[0.1, 0.3])], -1.000_4),
        // One ratio for the completion, with no division by its length, and no KL in the loss.
        ("rloo", &[], &[(-1.0, &[0.1, 0.3])], 1.491_825),
        ("rloo", &[], &[(1.0, &[0.1, 0.3])], -1.2),
        ("sapo", &[], &[(1.0, &up)], -2.489_837),
        ("reinforce_pp", &[], two_lengths, 1.25),
        ("grpo", &[], two_lengths, 1.25),
        ("grpo", &[".reduction=sequence_mean"], two_lengths, 1.5),
        ("dr_grpo", &["sampling.max_new_tokens=4"], two_lengths, 0.625),
    ];
    for (name, settings, completions, expected) in cases {
        let loss = learn(&config(name, settings), completions).loss as f32;
        assert!((loss - expected).abs() < 1e-5, "{name} {settings:?}: {loss} against {expected}");
    }
}

#[test]
fn advantages_have_their_worked_values() {
    let rows = [1.0, 0.0, 0.0, 0.0].map(|reward| row(1, reward));
    for (name, [first, rest]) in [
        ("grpo", [1.4997, -0.4999]),
        ("dr_grpo", [0.75, -0.25]),
        ("rloo", [1.0, -1.0 / 3.0]),
        ("reinforce_pp", [1.5, -0.5]),
    ] {
        assert_close(&advantages(&config(name, &[]), &rows), &[first, rest, rest, rest], 1e-5);
    }
    // Whitening is over tokens: 0.5 and thrice -0.5 have a mean of -0.25 and a deviation of 0.5.
    let rows = [row(1, 1.0), row(3, 0.0)];
    assert_close(&advantages(&config("reinforce_pp", &[]), &rows), &[1.5, -0.5, -0.5, -0.5], 1e-5);
    // The returns are 1, 2 and 4, and then 1.
    let plain = config("reinforce_pp", &[".baseline=false", ".gamma=0.5"]);
    let expected = [-1.0, 0.0, 2.0, -1.0].map(|gap| gap / 2.0_f32.sqrt());
    assert_close(&advantages(&plain, &[row(3, 4.0), row(1, 1.0)]), &expected, 1e-5);
}

#[test]
fn equal_rewards_give_exactly_zero_in_every_estimator() {
    for name in ["grpo", "dr_grpo", "dapo", "gspo", "rloo", "reinforce_pp", "cispo", "sapo"] {
        let config = config(name, if name == "dapo" { &[".filter=none"] } else { &[] });
        let mut rows = vec![row(3, 0.35); 8];
        assert_eq!(advantages(&config, &rows), [0.0; 24], "{name}");
        rows[7] = row(3, 0.0);
        let found = advantages(&config, &rows);
        assert!(found[23] < 0.0 && found.iter().all(|value| value.abs() < 3.0), "{name}");
    }
}

#[test]
fn kl_in_the_reward_is_taken_from_each_completion_or_token() {
    let rows = [row(2, 1.0), row(1, 0.0)];
    // A policy that has moved from its reference, which is the bare model.
    let moved = |name: &str| {
        let mut config = config(name, &[".kl_coef=0.5"]);
        let adapter = rlcore::Adapter::read(&config.model.adapter.take().unwrap()).unwrap();
        let mut policy = config.build::<dyn Policy>().unwrap();
        let folder = tempfile::tempdir().unwrap();
        policy.save(folder.path()).unwrap();
        policy.restore(&adapter, folder.path()).unwrap();
        let [old, reference] = [Weights::Current, Weights::Reference]
            .map(|weights| score(policy.as_ref(), &rows, 0.7, weights));
        let groups = [group(&rows)];
        let step = Step::new(&groups, &config, policy.as_ref());
        let data = config.build::<dyn Algorithm>().unwrap().credit(&step).unwrap();
        let costs = Vec::from_iter(old.iter().zip(reference).map(|(old, base)| 0.5 * (old - base)));
        assert!(costs.iter().all(|cost| cost.abs() > 1e-3), "{costs:?}");
        (Vec::from_iter(data.into_iter().flat_map(|datum| datum.advantages)), costs)
    };
    let (found, costs) = moved("rloo");
    let lead = 1.0 - costs[0] - costs[1] + costs[2];
    assert_close(&found, &[lead, lead, -lead], 1e-5);
    let (found, costs) = moved("reinforce_pp");
    let returns = [0.5 - costs[0] - costs[1], 0.5 - costs[1], -0.5 - costs[2]];
    let gaps = returns.map(|value| value - returns.iter().sum::<f32>() / 3.0);
    let deviation = (gaps.iter().map(|gap| gap * gap).sum::<f32>() / 2.0).sqrt();
    assert_close(&found, &gaps.map(|gap| gap / deviation), 1e-5);
}

#[test]
fn dapos_overlong_penalty_has_its_worked_values() {
    // Only penalties of 0, 0, 0.5 and 1 make these equal.
    let rows = [row(9, 1.0), row(16384, 1.0), row(18432, 1.5), row(20480, 2.0)];
    let settings = ["sampling.max_new_tokens=20480", ".overlong_penalty=0"];
    assert!(advantages(&config("dapo", &settings[..1]), &rows).iter().all(|value| *value == 0.0));
    assert!(advantages(&config("dapo", &settings), &rows).iter().all(|value| *value != 0.0));
}

#[test]
fn dapo_rolls_out_until_enough_groups_have_passing_and_failing_completions() {
    let (mixed, shaped) =
        (tested(&[(1.0, true), (0.0, false)]), tested(&[(0.3, false), (0.1, false)]));
    let ask = |settings: &[&str], groups: &[&Group]| {
        let config = config("dapo", settings);
        let groups = Vec::from_iter(groups.iter().copied().cloned());
        let policy = config.build::<dyn Policy>().unwrap();
        let step = Step::new(&groups, &config, policy.as_ref());
        let more = config.build::<dyn Algorithm>().unwrap().more_groups(&step).unwrap();
        let mut kept =
            Vec::from_iter(credit(&config, &groups).iter().map(|datum| datum.segment.group));
        kept.dedup();
        (more, kept)
    };
    assert_eq!(ask(&[], &[&shaped, &mixed]), (1, vec![1]));
    assert_eq!(ask(&[], &[&shaped, &shaped]), (6, vec![]));
    assert_eq!(ask(&[], &[&mixed, &shaped, &mixed, &mixed]), (0, vec![0, 2]));
    assert_eq!(ask(&[".filter=reward"], &[&shaped, &mixed]), (0, vec![0, 1]));
    assert_eq!(ask(&[".max_oversampling=2"], &[&shaped, &shaped]), (2, vec![]));
    assert_eq!(ask(&[".max_oversampling=2"], &[&shaped; 4]), (0, vec![]));
}

#[test]
fn rejection_sampling_keeps_the_right_completions_or_the_best() {
    let groups =
        [tested(&[(1.0, true), (0.3, false), (1.4, true)]), tested(&[(0.3, false), (0.1, false)])];
    let kept = |settings: &[&str]| {
        let data = credit(&config("rft", settings), &groups);
        assert!(data.iter().all(|datum| datum.advantages == [1.0; 2]));
        Vec::from_iter(data.iter().map(|datum| (datum.segment.group, datum.segment.trace.episode)))
    };
    assert_eq!(
        (kept(&[]), kept(&[".best_only=true"])),
        (vec![(0, 0), (0, 2)], vec![(0, 2), (1, 0)])
    );
}

#[test]
fn importance_weights_scale_the_policy_term_and_leave_kl_alone() {
    // The ratios and the weights are both 1.5 and 3, and the advantage is -1.
    let gaps = [1.5_f32.ln(), 3.0_f32.ln()];
    let kl = (1.5 - gaps[0] - 1.0 + 3.0 - gaps[1] - 1.0) / 2.0;
    for (options, weights, cut) in [
        ("{}", [1.0, 1.0], None),
        ("{mode='truncate'}", [1.5, 2.0], Some(0.5)),
        ("{mode='mask'}", [1.5, 0.0], Some(0.5)),
        ("{mode='truncate',per_sequence=true,max=5}", [4.5, 4.5], Some(0.0)),
        ("{mode='mask',per_sequence=true,max=3}", [0.0, 0.0], Some(1.0)),
    ] {
        let config = config("grpo", &[".kl_coef=1", &format!("algorithm.importance={options}")]);
        let metrics = learn(&config, &[(-1.0, &gaps)]);
        assert_close(
            &[metrics.loss as f32],
            &[(1.5 * weights[0] + 3.0 * weights[1]) / 2.0 + kl],
            1e-4,
        );
        assert_eq!(
            metrics.means().find(|(name, _)| *name == "importance_cut").map(|one| one.1),
            cut
        );
    }
}

#[test]
fn the_entropy_bonus_reaches_completions_with_no_advantage() {
    let groups = [group(&[row(3, 1.0), row(3, 1.0)])];
    let run = |bonus: &str| update(&config("sapo", &[bonus]), &groups, |_| {});
    let ((metrics, once), (_, mut twice)) =
        (run("algorithm.entropy_coef=0.1"), run("algorithm.entropy_coef=0.2"));
    let entropy = metrics.means().find(|(name, _)| *name == "entropy").unwrap().1;
    assert!(entropy > 1.0 && (metrics.loss + 0.1 * entropy).abs() < 1e-6);
    twice.0.values_mut().flat_map(|matrix| &mut matrix.values).for_each(|value| *value /= 2.0);
    assert_matrices_close(&twice, &once, 1e-5);
}
