use rlcore::{Request, Sampling, Seed};
use tokio::sync::oneshot;

use super::*;
use crate::architecture::Architecture;
use crate::hub::Files;
use crate::sampler::WeightVersion;
use crate::weights::WeightLoader;

/// Gives `test` an engine in which 8 requests with one prompt wait, and their callers.
fn with_group(
    limit: usize,
    test: impl FnOnce(Engine, Vec<oneshot::Receiver<Result<rlcore::Completion>>>),
) {
    let files =
        Files::Folder(concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/golden/llama/model").into());
    let shape = Architecture::read(&files.required("config.json").unwrap()).unwrap();
    let template = ChatTemplate::load(&files, shape.context).unwrap();
    let mut weights = WeightLoader::open(&files, &Processor::cpu(), Default::default()).unwrap();
    let decoder = Decoder::load(&mut weights, shape, Default::default(), 64).unwrap();
    let (mut engine, version) = (
        Engine::new(&decoder, &template, CacheBudget { limit, reserved: 0 }),
        Arc::new(WeightVersion::default()),
    );
    let mut sampling = Sampling::default();
    (sampling.ignore_stop_tokens, sampling.max_new_tokens) = (true, 100);
    let add_request = |seed| {
        let (done, completion) = oneshot::channel();
        let request = Request::new(vec![7; 90], sampling.clone(), Seed(seed));
        engine.add_request(Job {
            request,
            version: version.clone(),
            constraint: None,
            conversation: Weak::new(),
            done,
        });
        completion
    };
    let callers = (0..8).map(add_request).collect();
    test(engine, callers);
}

#[test]
fn a_group_holds_its_prompt_once_and_a_cancelled_request_leaves() {
    with_group(usize::MAX, |mut engine, mut callers| {
        (0..8).for_each(|_| engine.advance());
        assert_eq!((engine.running.len(), engine.pool.used()), (8, 90usize.div_ceil(PAGE)));
        callers.truncate(3);
        engine.advance();
        assert_eq!(engine.running.len(), 3);
    });
}

#[test]
fn a_cancelled_request_stops_its_prefill() {
    with_group(usize::MAX, |mut engine, callers| {
        engine.waiting[0].job.request.ids = vec![7; 400];
        let missing = engine.admit().unwrap();
        drop(callers);
        engine.prefill(&missing).unwrap();
        assert!(engine.running.is_empty() && engine.ended.is_empty());
        assert_eq!((engine.capacity, engine.pool.used()), (0, 0));
    });
}

#[test]
fn the_cache_stays_within_its_limit() {
    with_group(12, |mut engine, _callers| {
        let mut evicted = false;
        while engine.ended.len() < 8 {
            engine.advance();
            evicted |= engine.waiting.iter().any(|sequence| !sequence.ids.is_empty());
            assert!(engine.capacity <= 12);
        }
        assert!(evicted && engine.ended.iter().all(|(sequence, _)| sequence.ids.len() == 100));
    });
}

#[test]
fn a_later_turn_computes_only_its_new_tokens_unless_the_room_was_needed() {
    for (stranger, computed) in [(100, 6), (300, 195)] {
        with_group(12, |mut engine, _callers| {
            let conversation = Arc::new(());
            engine.waiting.truncate(2);
            engine.waiting[0].job.conversation = Arc::downgrade(&conversation);
            let mut other = engine.waiting.pop_back();
            for ended in 1..=2 {
                while engine.ended.len() < ended {
                    engine.advance();
                }
                engine.waiting.extend(other.take().map(|mut other| {
                    let request = &mut other.job.request;
                    (request.ids, request.sampling.max_new_tokens) = (vec![8; stranger], 2);
                    other
                }));
            }
            assert!(engine.capacity <= 12);
            let (Sequence { mut job, ids, .. }, _) = engine.ended.remove(0);
            job.request.ids.extend(ids.iter().chain(&[9; 5]));
            engine.add_request(job);
            assert_eq!(engine.admit().unwrap().len(), computed);
        });
    }
}

/// The CPU's rows do not depend on each other, so any difference would be the drafting's.
#[test]
fn drafts_save_passes_and_change_no_token_or_logprob() {
    let sample = |spare_rows: fn(&Processor, usize) -> usize, limit: usize| {
        let mut found = (0, Vec::new());
        with_group(limit, |mut engine, callers| {
            engine.spare_rows = spare_rows;
            for (index, Sequence { mut job, .. }) in
                std::mem::take(&mut engine.waiting).into_iter().enumerate()
            {
                let sampling = &mut job.request.sampling;
                (sampling.top_k, sampling.max_new_tokens) = (2, 30 + 20 * index);
                sampling.stop = vec!["e".repeat(index + 1)];
                engine.add_request(job);
            }
            while engine.ended.len() < 8 {
                engine.advance();
                found.0 += 1;
                assert!(engine.capacity <= limit);
            }
            engine.ended.drain(..).for_each(|(sequence, stop)| sequence.finish(stop));
            found
                .1
                .extend(callers.into_iter().map(|mut caller| caller.try_recv().unwrap().unwrap()));
        });
        found
    };
    let (passes, plain) = sample(|_, _| 0, usize::MAX);
    let (fewer, drafted) = sample(|_, rows| 16 - rows, usize::MAX);
    assert!(drafted == plain && sample(|_, rows| 16 - rows, 14).1 == plain);
    assert!(fewer < passes * 9 / 10, "{fewer} passes against {passes}");
}
