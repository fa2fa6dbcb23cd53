//! Constrained decoding, on a model with random weights, and the base weights beside an adapter.

use futures::FutureExt;
use futures::executor::block_on;
use futures::future::join_all;
use rlcore::{BadInput, Grammar, Json, Request, Seed, Stop, Weights};
use rltrain::{Batch, Policy, Sequence};
use serde_json::json;
use tests::{config, golden};

use crate::reference::adapted;

/// The texts of one batch, in which a request with no grammar comes before each that has this one.
fn sample(settings: &[&str], grammar: Option<&Grammar>) -> anyhow::Result<Vec<(String, Stop)>> {
    let config =
        config(&golden("qwen2/model"), &[&["sampling.max_new_tokens=12"], settings].concat());
    let policy = config.build::<dyn Policy>()?;
    let sampler = policy.sampler();
    let ask = |index: u64| {
        let mut request = Request::new(vec![7; 9], config.sampling.clone(), Seed(index));
        request.grammar = grammar.cloned().filter(|_| index % 2 == 1);
        if request.grammar.is_some() {
            request.sampling.max_new_tokens = 400;
        }
        sampler.sample(request)
    };
    let read = |completion: anyhow::Result<rlcore::Completion>| {
        let completion = completion?;
        Ok((policy.template().parse(&completion.ids)?.content, completion.stop))
    };
    block_on(join_all((0..8).map(ask))).into_iter().map(read).collect()
}

fn check_regex(settings: &[&str]) {
    let texts = sample(settings, Some(&Grammar::Regex("x = [0-9]{3};".into()))).unwrap();
    for pair in texts.chunks(2) {
        let [(free, _), (text, stop)] = pair else { panic!() };
        let digits = text.strip_prefix("x = ").and_then(|rest| rest.strip_suffix(';')).unwrap();
        assert!(
            digits.len() == 3 && digits.parse::<u16>().is_ok() && *stop == Stop::Token,
            "{text}"
        );
        assert!(!free.starts_with("x = "));
    }
    assert!(texts.iter().skip(1).step_by(2).any(|other| *other != texts[1]));
}

#[test]
fn a_completion_matches_its_regex_and_leaves_its_neighbours_alone() {
    check_regex(&[]);
    check_regex(&["sampling.top_k=5", "sampling.top_p=0.9"]);
    let beside = sample(&[], Some(&Grammar::Regex("a+b".into()))).unwrap();
    assert!(beside.iter().step_by(2).eq(sample(&[], None).unwrap().iter().step_by(2)));
}

#[test]
fn a_completion_satisfies_its_schema() {
    let pair = json!({ "type": "array", "items": { "$ref": "#/$defs/side" }, "minItems": 2, "maxItems": 2 });
    let schema = json!({
        "type": "object", "required": ["sides"], "additionalProperties": false,
        "properties": { "sides": pair }, "$defs": { "side": { "enum": ["left", "right"] } },
    });
    for (text, _) in
        sample(&[], Some(&Grammar::JsonSchema(schema))).unwrap().iter().skip(1).step_by(2)
    {
        let value: Json = text.parse().unwrap();
        let sides = value["sides"].as_array().unwrap();
        assert!(sides.len() == 2 && sides.iter().all(|side| side == "left" || side == "right"));
    }
}

#[test]
fn text_that_spells_a_control_token_stays_text() {
    let texts = sample(&[], Some(&Grammar::Regex(r"<\|im_end\|>!".into()))).unwrap();
    assert_eq!(texts[1].0, "<|im_end|>!");
}

#[test]
fn a_grammar_that_cannot_be_enforced_is_bad_input() {
    let lenient =
        json!({ "type": "array", "uniqueItems": true, "x-guidance": { "lenient": true } });
    let remote = json!({ "$ref": "https://example.invalid/schema.json" });
    let schemas = [json!({ "type": "no such" }), lenient, remote].map(Grammar::JsonSchema);
    for grammar in schemas.into_iter().chain([Grammar::Regex("(".into())]) {
        let error = sample(&[], Some(&grammar)).unwrap_err();
        assert!(
            error.is::<BadInput>() && error.to_string().contains("cannot be enforced"),
            "{error}"
        );
    }
}

#[test]
fn the_base_weights_have_no_adapter_even_if_the_reference_has() {
    let sample = |config: rlcore::Config, weights| {
        let mut request = Request::new(vec![7; 9], config.sampling.clone(), Seed(0));
        (request.weights, request.sampling.max_new_tokens) = (weights, 8);
        block_on(config.build::<dyn Policy>().unwrap().sampler().sample(request)).unwrap().logprobs
    };
    let plain =
        sample(config(&golden("qwen2/model"), &["sampling.temperature=0.7"]), Weights::Current);
    assert_eq!(sample(adapted(&golden("qwen2"), &[]), Weights::Base), plain);
    assert_ne!(sample(adapted(&golden("qwen2"), &[]), Weights::Reference), plain);
}

#[test]
#[cfg(all(feature = "gpu", target_os = "linux"))]
#[ignore = "needs the emulator"]
fn a_gpu_masks_too() {
    tests::on_emulator(|| check_regex(&["device=cuda", "sampling.top_p=0.9"]));
}

#[tokio::test]
async fn scoring_does_not_wait_for_a_teachers_requests() {
    let config = config(&golden("qwen2/model"), &["sampling.ignore_stop_tokens=true"]);
    let policy = config.build::<dyn Policy>().unwrap();
    let (sampler, (stream, mut pieces)) =
        (policy.sampler(), tokio::sync::mpsc::unbounded_channel());
    let mut request = Request::new(vec![7], config.sampling.clone(), Seed(0));
    (request.weights, request.stream) = (Weights::Base, Some(stream));
    // It stays pending for as long as it is not polled again.
    let mut pending = sampler.sample(request);
    assert!((&mut pending).now_or_never().is_none());
    pieces.recv().await.unwrap();
    let batch = Batch::new(&[Sequence::new(&[1], &[2]).unwrap()], 1.0);
    let (done, scored) = std::sync::mpsc::channel();
    std::thread::spawn(move || done.send(policy.logprobs(&batch, Weights::Current).unwrap()));
    assert_eq!(scored.recv_timeout(std::time::Duration::from_secs(60)).unwrap().len(), 1);
}
