//! Decoding SmolLM2-360M-Instruct with bf16 and with NF4 weights, turn about.

use std::time::Instant;

use anyhow::Result;
use experiments as _;
use futures::future::try_join_all;
use rlcore::config::Sources;
use rlcore::{Request, Seed};
use rltrain::Policy;

const TOKENS: usize = 64;
const ROUNDS: usize = 7;

#[tokio::main]
async fn main() -> Result<()> {
    let mut sides = Vec::new();
    for quant in ["none", "nf4"] {
        let sources =
            Sources::default().assign("device=cpu")?.set("the benchmark", "model.quant", quant)?;
        let mut config =
            sources.assign("model.name=HuggingFaceTB/SmolLM2-360M-Instruct")?.resolve()?;
        (config.sampling.max_new_tokens, config.sampling.ignore_stop_tokens) = (TOKENS, true);
        let policy = config.build::<dyn Policy>()?;
        // One token, so that no prefill is timed.
        let prompt = policy.template().encode("def")?;
        sides.push((policy.sampler(), prompt, config.sampling.clone()));
    }
    for batch in [1, 16] {
        let mut rates = [Vec::new(), Vec::new()];
        for _ in 0..ROUNDS {
            for ((sampler, prompt, sampling), rates) in sides.iter().zip(&mut rates) {
                let request = |seed| Request::new(prompt.clone(), sampling.clone(), Seed(seed));
                let start = Instant::now();
                try_join_all((0..batch).map(|seed| sampler.sample(request(seed)))).await?;
                rates.push(batch as f64 * TOKENS as f64 / start.elapsed().as_secs_f64());
            }
        }
        let [dense, nf4] = rates.map(|mut rates| {
            rates.sort_by(f64::total_cmp);
            rates[ROUNDS / 2]
        });
        println!(
            "batch {batch}: bf16 {dense:.0} tokens/s, NF4 {nf4:.0} tokens/s, ratio {:.2}",
            nf4 / dense
        );
    }
    Ok(())
}
