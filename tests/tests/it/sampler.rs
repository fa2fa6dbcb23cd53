//! The local sampler.

use std::path::Path;
use std::sync::Arc;

use futures::future::join_all;
use rlcore::{Budget, Completion, Config, Request, Seed, Stop, Weights};
use rltrain::Policy;
use serde_json::json;
use tests::{FAMILIES, assert_close, config, edit_json, golden};

use crate::reference::{adapted, group, score};
use crate::scripted;

fn request(config: &Config, prompt: &[u32], seed: u64) -> Request {
    Request::new(prompt.to_vec(), config.sampling.clone(), Seed(seed))
}

async fn sample(folder: &Path, settings: &[&str], prompt: &[u32], count: u64) -> Vec<Completion> {
    let config = config(folder, settings);
    let sampler = config.build::<dyn Policy>().unwrap().sampler();
    let completions =
        join_all((0..count).map(|seed| sampler.sample(request(&config, prompt, seed)))).await;
    completions.into_iter().map(Result::unwrap).collect()
}

/// Draws from four tokens with probabilities 0.4, 0.3, 0.2 and 0.1, and checks both the counts and
/// the reported log-probs against `expected`.
async fn check_distribution(settings: &[&str], generation: serde_json::Value, expected: [f32; 4]) {
    let tokens = [200, 7, 271, 130];
    let logits: Vec<_> = tokens.into_iter().zip([0.4f32, 0.3, 0.2, 0.1].map(f32::ln)).collect();
    let model = scripted::model(272, &[(7, &logits)]);
    edit_json(&model.path().join("generation_config.json"), &generation);
    let drawn =
        sample(model.path(), &[settings, &["sampling.max_new_tokens=1"]].concat(), &[7], 4000)
            .await;
    for (token, expected) in tokens.into_iter().zip(expected) {
        let own: Vec<_> = drawn.iter().filter(|completion| completion.ids == [token]).collect();
        let deviation = (expected * (1.0 - expected) / 4000.0).sqrt();
        assert_close(&[own.len() as f32 / 4000.0], &[expected], 4.0 * deviation);
        own.iter()
            .for_each(|completion| assert_close(&completion.logprobs, &[expected.ln()], 1e-5));
    }
}

#[tokio::test]
async fn the_models_generation_config_does_not_change_sampling() {
    let file =
        json!({ "do_sample": true, "top_k": 1, "temperature": 0.1, "repetition_penalty": 1.05 });
    check_distribution(&[], file, [0.4, 0.3, 0.2, 0.1]).await;
}

#[tokio::test]
async fn temperature_top_k_and_top_p_shape_the_distribution() {
    let cases: [(&[&str], [f32; 4]); 5] = [
        (&["sampling.temperature=0.5"], [16.0 / 30.0, 9.0 / 30.0, 4.0 / 30.0, 1.0 / 30.0]),
        (&["sampling.temperature=0"], [1.0, 0.0, 0.0, 0.0]),
        (&["sampling.top_k=2"], [4.0 / 7.0, 3.0 / 7.0, 0.0, 0.0]),
        (&["sampling.top_p=0.75"], [4.0 / 9.0, 3.0 / 9.0, 2.0 / 9.0, 0.0]),
        (&["sampling.top_k=3", "sampling.top_p=0.75"], [4.0 / 7.0, 3.0 / 7.0, 0.0, 0.0]),
    ];
    for (settings, expected) in cases {
        check_distribution(settings, json!({}), expected).await;
    }
}

#[tokio::test]
async fn sampler_policy_and_reference_all_use_the_temperature() {
    let model = scripted::model(272, &[(7, &[(0, 2.0), (1, 0.0)])]);
    let drawn =
        sample(model.path(), &["sampling.temperature=0.5", "sampling.max_new_tokens=1"], &[7], 1)
            .await;
    assert_eq!(drawn[0].ids, [0]);
    assert_close(&drawn[0].logprobs, &[-0.01815], 1e-5);
    let policy = config(model.path(), &[]).build::<dyn Policy>().unwrap();
    for weights in [Weights::Current, Weights::Reference] {
        let row = json!({ "prompt_ids": [7], "completion_ids": [0] });
        assert_close(&score(policy.as_ref(), &[row], 0.5, weights), &[-0.01815], 1e-5);
    }
}

#[tokio::test]
async fn a_stop_token_that_is_also_padding_is_trained() {
    let model = scripted::model(
        272,
        &[(4, &[(5, 0.0)]), (5, &[(6, 0.0)]), (6, &[(2, 0.0)]), (2, &[(2, 0.0)])],
    );
    let special = json!({ "eos_token_id": 2, "pad_token_id": 2 });
    edit_json(&model.path().join("generation_config.json"), &special);
    let drawn = sample(model.path(), &[], &[2, 4], 1).await.remove(0);
    assert_eq!((drawn.ids.as_slice(), drawn.stop), (&[5, 6, 2][..], Stop::Token));

    let row = |prompt: &[u32]| json!({ "prompt_ids": prompt, "completion_ids": drawn.ids });
    let model = tests::copy_of(&golden("llama/model"));
    edit_json(&model.path().join("config.json"), &special);
    let config = config(model.path(), &[]);
    crate::reference::update(&config, &[group(&[row(&[2, 4])])], |data| {
        assert_eq!(data[0].weights, [1.0; 3])
    });
    let policy = config.build::<dyn Policy>().unwrap();
    let [with, without] = [&[2, 4][..], &[4]]
        .map(|prompt| score(policy.as_ref(), &[row(prompt)], 1.0, Weights::Current));
    assert!((with[0] - without[0]).abs() > 1e-2, "the 2 in the prompt must be attended");
}

#[tokio::test]
async fn every_stop_token_ends_a_completion() {
    let model = scripted::model(
        151_646,
        &[(1, &[(9, 0.0)]), (9, &[(151_643, 0.0)]), (151_643, &[(7, 0.0)])],
    );
    for stated in [json!([151_645, 151_643]), json!(151_643)] {
        edit_json(&model.path().join("generation_config.json"), &json!({ "eos_token_id": stated }));
        let drawn = sample(model.path(), &[], &[1], 1).await.remove(0);
        assert_eq!((drawn.ids, drawn.stop), (vec![9, 151_643], Stop::Token));
    }
}

#[tokio::test]
async fn a_completion_is_the_same_alone_as_in_a_batch_and_the_trainer_agrees() {
    for (family, quant) in FAMILIES
        .map(|family| (family, "model.quant=none"))
        .into_iter()
        .chain([("qwen3", "model.quant=nf4")])
    {
        let config = adapted(&golden(family), &["sampling.max_new_tokens=70", quant]);
        let policy = config.build::<dyn Policy>().unwrap();
        let sampler = policy.sampler();
        // Prompts that are equal, that extend each other, and that part ways inside a page.
        let prompt = |seed: u64| -> Vec<u32> {
            (0..[1, 31, 32, 45, 45, 100][seed as usize % 6])
                .map(|at| if at == 40 { seed as u32 % 4 } else { at })
                .collect()
        };
        let crowd =
            join_all((0..18).map(|seed| sampler.sample(request(&config, &prompt(seed), seed))))
                .await;
        for (seed, together) in (0..).zip(crowd) {
            let alone = sampler.sample(request(&config, &prompt(seed), seed)).await.unwrap();
            assert_eq!(alone, together.unwrap());
            let row = json!({ "prompt_ids": prompt(seed), "completion_ids": alone.ids });
            assert_close(
                &score(policy.as_ref(), &[row], 0.7, Weights::Current),
                &alone.logprobs,
                1e-5,
            );
        }
    }
}

#[tokio::test]
async fn the_reference_and_a_loaded_adapter_sample_side_by_side() {
    let trained = adapted(&golden("qwen2"), &[]).build::<dyn Policy>().unwrap();
    let config = config(&golden("qwen2/model"), &[]);
    let base = config.build::<dyn Policy>().unwrap();
    let sampler = base.sampler();
    sampler.load(&trained.adapter().unwrap(), 7).await.unwrap();
    let (current, mut frozen) = (request(&config, &[1, 2, 3], 0), request(&config, &[1, 2, 3], 0));
    frozen.weights = Weights::Reference;
    let drawn = join_all([current, frozen].map(|request| sampler.sample(request))).await;
    for (completion, (policy, version)) in
        drawn.into_iter().map(Result::unwrap).zip([(trained, 7), (base, 0)])
    {
        let row = json!({ "prompt_ids": [1, 2, 3], "completion_ids": completion.ids });
        assert_close(
            &score(policy.as_ref(), &[row], 1.0, Weights::Current),
            &completion.logprobs,
            1e-5,
        );
        assert_eq!(completion.policy_version, version);
    }
}

#[tokio::test]
async fn a_stop_string_ends_the_reply_and_stays_out_of_the_stream() {
    let template = models::template(&config(&golden("llama/model"), &[]).model).unwrap();
    let spelled = template.encode(">aé;XYz").unwrap();
    let next: Vec<_> = spelled[1..].iter().map(|token| [(*token, 0.0)]).collect();
    let rules: Vec<_> =
        spelled.iter().zip(&next).map(|(token, next)| (*token, &next[..])).collect();
    let model = scripted::model(272, &rules);
    let config = config(model.path(), &[r#"sampling.stop=["never", "XY"]"#]);
    let (stream, mut pieces) = tokio::sync::mpsc::unbounded_channel();
    let mut request = request(&config, &spelled[..1], 0);
    request.stream = Some(stream);
    let drawn = config.build::<dyn Policy>().unwrap().sampler().sample(request).await.unwrap();
    assert_eq!((drawn.ids, drawn.stop), (template.encode("aé;XY").unwrap(), Stop::Text));
    let mut text = String::new();
    while let Some(piece) = pieces.recv().await {
        text += &piece;
    }
    assert_eq!(text, "aé;");
}

#[tokio::test]
async fn a_completion_ends_at_the_context() {
    for (prompt, room) in [(509, 3), (512, 0), (600, 0)] {
        let settings = ["sampling.ignore_stop_tokens=true"];
        let drawn = sample(&golden("llama/model"), &settings, &vec![1; prompt], 1).await.remove(0);
        assert_eq!((drawn.ids.len(), drawn.stop), (room, Stop::Length));
    }
}

#[tokio::test]
async fn a_group_that_outgrows_the_cache_gives_the_same_bits() {
    let run = async |cache: &str| {
        let settings = [
            cache,
            "sampling.ignore_stop_tokens=true",
            "sampling.max_new_tokens=100",
            "memory.chunk_tokens=16",
        ];
        sample(&golden("qwen3/model"), &settings, &[5; 40], 6).await
    };
    let roomy = run("memory.cache_tokens=0").await;
    // The last holds less than one sequence.
    for cache in ["memory.cache_tokens=400", "memory.cache_tokens=32"] {
        assert_eq!(run(cache).await, roomy, "{cache}");
    }
}

#[tokio::test]
async fn a_completion_stuck_in_a_loop_is_cut_short() {
    // 9 leads into the loop 10, 11, 12.
    let model = scripted::model(
        272,
        &[
            (8, &[(9, 0.0)]),
            (9, &[(10, 0.0)]),
            (10, &[(11, 0.0)]),
            (11, &[(12, 0.0)]),
            (12, &[(10, 0.0)]),
        ],
    );
    for (limit, len, stop) in [(40, 41, Stop::Repetition), (0, 100, Stop::Length)] {
        let settings =
            ["sampling.max_new_tokens=100", &format!("sampling.max_repeated_tokens={limit}")];
        let drawn = sample(model.path(), &settings, &[8], 1).await.remove(0);
        assert_eq!((drawn.ids.len(), drawn.stop, drawn.stop.is_cut()), (len, stop, true));
    }
    let varied = scripted::model(272, &[10, 11].map(|token| (token, &[(10, 0.0), (11, 0.0)][..])));
    let settings = ["sampling.max_new_tokens=400", "sampling.max_repeated_tokens=40"];
    assert_eq!(sample(varied.path(), &settings, &[10], 1).await[0].stop, Stop::Length);
}

#[tokio::test]
async fn a_budget_cuts_the_runaway_and_spares_a_late_start() {
    let config = config(&golden("llama/model"), &["sampling.ignore_stop_tokens=true"]);
    let sampler = config.build::<dyn Policy>().unwrap().sampler();
    let budget = Arc::new(Budget::new(100, 4));
    for (wanted, given) in [(10, 10), (400, 90), (20, 20), (400, 25)] {
        let mut request = request(&config, &[1], 0);
        (request.sampling.max_new_tokens, request.budget) = (wanted, Some(budget.clone()));
        assert_eq!(sampler.sample(request).await.unwrap().ids.len(), given);
    }
}
