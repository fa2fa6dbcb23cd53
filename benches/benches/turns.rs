//! One conversation of 20 turns with SmolLM2-135M-Instruct, with its KV cache kept and with each
//! turn computed from the start. The two take turns, and sample the same tokens.

use std::time::Instant;

use anyhow::{Result, ensure};
use experiments as _;
use rlcore::config::Sources;
use rlcore::{ConversationCache, Request, Seed};
use rltrain::Policy;

const TURNS: u32 = 20;
/// In each turn.
const SHOWN: u32 = 64;
const SAMPLED: usize = 16;

#[tokio::main]
async fn main() -> Result<()> {
    let sources = Sources::default().assign("device=cpu")?;
    let mut config = sources.assign("model.name=HuggingFaceTB/SmolLM2-135M-Instruct")?.resolve()?;
    (config.sampling.max_new_tokens, config.sampling.ignore_stop_tokens) = (SAMPLED, true);
    let sampler = config.build::<dyn Policy>()?.sampler();
    let request = |ids: &[u32]| Request::new(ids.into(), config.sampling.clone(), Seed(0));
    sampler.sample(request(&[1])).await?;
    let conversation_cache = ConversationCache::default();
    let mut ids = Vec::new();
    let mut totals = [0.0; 2];
    for turn in 1..=TURNS {
        ids.extend((0..SHOWN).map(|at| 1000 + (turn * SHOWN + at) * 7));
        let (mut seconds, mut replies) = (Vec::new(), Vec::new());
        for (conversation_cache, total) in
            [Some(conversation_cache.clone()), None].into_iter().zip(&mut totals)
        {
            let mut request = request(&ids);
            let start = Instant::now();
            request.conversation_cache = conversation_cache;
            replies.push(sampler.sample(request).await?.ids);
            seconds.push(start.elapsed().as_secs_f64());
            *total += start.elapsed().as_secs_f64();
        }
        ensure!(replies[0] == replies[1], "the two sides differ in turn {turn}");
        ids.extend(&replies[0]);
        if turn == 1 || turn % 5 == 0 {
            let ([kept, fresh], len) = (totals, ids.len());
            println!(
                "turn {turn}, {len} tokens: kept {:.2} s, fresh {:.2} s; so far {kept:.1} s and {fresh:.1} s, ratio {:.1}",
                seconds[0],
                seconds[1],
                fresh / kept
            );
        }
    }
    Ok(())
}
