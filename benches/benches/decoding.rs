//! Decoding SmolLM2-360M-Instruct in 16 and in 4 bits, turn about with llama.cpp.

mod statistics;

use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use experiments as _;
use futures::future::try_join_all;
use rlcore::config::Sources;
use rlcore::{Request, Sampler, Sampling, Seed};
use rltrain::Policy;

use self::statistics::median;

const MODEL: &str = "HuggingFaceTB/SmolLM2-360M-Instruct";
const PEER: &str = "llama-cpp-python==0.3.38";
const TOKENS: usize = 32;
const ROUNDS: usize = 3;
/// Our `model.quant`, and llama.cpp's types of that size. The fastest of those counts.
const KINDS: [(&str, &[&str]); 2] = [("none", &["BF16", "F16"]), ("nf4", &["Q4_0"])];

struct Ours {
    sampler: Arc<dyn Sampler>,
    /// One token, so that no prefill is timed.
    prompt: Vec<u32>,
    sampling: Sampling,
}

#[tokio::main]
async fn main() -> Result<ExitCode> {
    let (python, mut met) = (install_peer()?, true);
    for (quant, types) in KINDS {
        let files = types.iter().map(|kind| gguf(kind)).collect::<Result<Vec<_>>>()?;
        let ours = Ours::load(quant)?;
        for batch in [1, 16] {
            let (mut own, mut peer) = (Vec::new(), vec![Vec::new(); files.len()]);
            for _ in 0..ROUNDS {
                own.push(ours.rate(batch).await?);
                for (file, rates) in files.iter().zip(&mut peer) {
                    rates.push(llama_rate(&python, file, batch)?);
                }
            }
            let own = median(own);
            let peer = Vec::from_iter(peer.into_iter().map(median));
            let ratio = own / peer.iter().copied().fold(0.0, f64::max);
            println!(
                "quant {quant}, batch {batch}: {own:.1} tokens/s; llama.cpp in {types:?}: \
                 {peer:.1?}; ratio {ratio:.2} (target: 1)"
            );
            met &= ratio >= 1.0;
        }
    }
    Ok(if met { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

impl Ours {
    fn load(quant: &str) -> Result<Self> {
        let sources = Sources::default().assign("device=cpu")?;
        let sources = sources.set("the benchmark", "model.quant", quant)?;
        let config = sources.set("the benchmark", "model.name", MODEL)?.resolve()?;
        let (policy, mut sampling) = (config.build::<dyn Policy>()?, config.sampling.clone());
        (sampling.max_new_tokens, sampling.ignore_stop_tokens) = (TOKENS, true);
        Ok(Self { sampler: policy.sampler(), prompt: policy.template().encode("def")?, sampling })
    }

    /// Tokens a second, with the drawing of each.
    async fn rate(&self, batch: u64) -> Result<f64> {
        let request = |seed| Request::new(self.prompt.clone(), self.sampling.clone(), Seed(seed));
        let start = Instant::now();
        try_join_all((0..batch).map(|seed| self.sampler.sample(request(seed)))).await?;
        Ok(batch as f64 * TOKENS as f64 / start.elapsed().as_secs_f64())
    }
}

fn llama_folder() -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).join("llama")
}

/// Converts the model to this type.
fn gguf(kind: &str) -> Result<PathBuf> {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../scripts/llama.sh");
    ensure!(Command::new(script).args([MODEL, kind]).status()?.success(), "{script} failed");
    let name = MODEL.rsplit('/').next().unwrap_or(MODEL);
    Ok(llama_folder().join(format!("{name}-{kind}.gguf")))
}

/// A Python whose llama.cpp is compiled for this CPU. conda-forge's build is several times slower.
fn install_peer() -> Result<PathBuf> {
    let folder = llama_folder().join("native");
    let python = folder.join("bin/python");
    let made = python.exists()
        || Command::new("python3").args(["-m", "venv"]).arg(&folder).status()?.success();
    let mut pip = Command::new(&python);
    pip.args(["-m", "pip", "install", "-q", "--no-binary", "llama-cpp-python", PEER]);
    pip.env("CMAKE_ARGS", "-DGGML_NATIVE=ON -DLLAVA_BUILD=OFF");
    ensure!(made && pip.status()?.success(), "cannot install {PEER}");
    Ok(python)
}

fn llama_rate(python: &Path, file: &Path, batch: u64) -> Result<f64> {
    let threads = std::thread::available_parallelism()?;
    let ran = Command::new(python)
        .arg(concat!(env!("CARGO_MANIFEST_DIR"), "/llama_side.py"))
        .arg(file)
        .args([batch.to_string(), TOKENS.to_string(), threads.to_string()])
        .output()?;
    let rate = String::from_utf8_lossy(&ran.stdout).trim().parse();
    rate.with_context(|| String::from_utf8_lossy(&ran.stderr).into_owned())
}
