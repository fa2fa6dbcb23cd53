//! How far a server's weights are from the trainer's, as when it holds in 16 bits what we hold in NF4.

use anyhow::Result;
use futures::future::try_join_all;
use rlcore::config::Correction;
use rlcore::{Config, Message, Request, Sampler, Sampling, Seed, Weights, ensure_input};

use crate::{Batch, Policy, Sequence};

const QUESTION: &str = "Write a function.";
/// Each may go to another server.
const COMPLETIONS: u64 = 4;
const TOKENS: usize = 32;
/// Mean gaps between two log-probs of a token. Below the first is rounding. NF4 against 16 bits gives
/// about 0.4 on SmolLM2, and past the second the server is taken to hold another model.
const SAME: f32 = 1e-3;
const OTHER_MODEL: f32 = 1.0;

/// Turns importance weights on if `sampler` differs from `policy`, unless the user has chosen.
pub(super) async fn correct(
    config: &mut Config,
    policy: &dyn Policy,
    sampler: &dyn Sampler,
) -> Result<()> {
    let gap = measure(policy, sampler).await?;
    if gap < SAME {
        return Ok(());
    }
    let found = format!("the sampler's log-probs differ from the trainer's by {gap:.3} a token");
    ensure_input!(
        gap < OTHER_MODEL,
        "{found}, so it holds other weights. Start it with the model, revision and adapter of this run"
    );
    if config.is_default("algorithm.importance.mode") {
        config.algorithm.importance.mode = Correction::Truncate;
    }
    if config.algorithm.importance.mode == Correction::None {
        tracing::warn!("{found}, and `algorithm.importance.mode` is none. Set it to truncate");
    } else {
        tracing::info!("{found}, which importance weights correct");
    }
    Ok(())
}

/// The largest mean gap of a few short completions, on the weights that the run starts from.
async fn measure(policy: &dyn Policy, sampler: &dyn Sampler) -> Result<f32> {
    let prompt = policy.template().render(&[Message::user(QUESTION)])?;
    let mut sampling = Sampling::default();
    (sampling.temperature, sampling.top_p, sampling.top_k) = (1.0, 1.0, 0);
    sampling.max_new_tokens = TOKENS;
    let ask = |index| {
        let mut request = Request::new(prompt.clone(), sampling.clone(), Seed(index));
        request.weights = Weights::Reference;
        sampler.sample(request)
    };
    let mut worst = 0.0_f32;
    for completion in try_join_all((0..COMPLETIONS).map(ask)).await? {
        if completion.ids.is_empty() {
            continue;
        }
        let batch = Batch::new(&[Sequence::new(&prompt, &completion.ids)?], 1.0);
        let ours = batch.by_sequence(&policy.logprobs(&batch, Weights::Reference)?).concat();
        let gaps =
            ours.iter().zip(&completion.logprobs).map(|(ours, theirs)| (ours - theirs).abs());
        worst = worst.max(gaps.sum::<f32>() / ours.len() as f32);
    }
    Ok(worst)
}
