//! `temper doctor`. It reads no model, and with `--gpu` needs neither a network nor a sandbox.

mod model;
mod profile;
mod step;
mod timing;
mod toolchains;

use std::path::PathBuf;

use anyhow::{Result, ensure};
use kernels::{Processor, checks};
use rlcore::config::{Device, Sources};
use rlcore::{Json, bad_input, ensure_input, text};
use serde_json::json;

use crate::ConfigArgs;
use crate::flags::given;
use crate::output::print_result;

/// The workload whose time and memory are measured.
const WORKLOAD: &str = r#"
[default]
model = { quant = "nf4", lora = { rank = 32, alpha = 64 }, decoder = { random_weights = true } }
sampling = { group_size = 8, max_new_tokens = 256, ignore_stop_tokens = true }
train = { batch_size = 1, concurrency = 256 }
"#;

#[derive(clap::Args)]
pub struct Args {
    /// Check the GPU's kernels and a training step against the CPU, then measure speed and memory
    #[arg(long)]
    gpu: bool,
    /// auto, cuda or wgpu
    #[arg(long, requires = "gpu")]
    device: Option<String>,
    /// Run only these stages
    #[arg(long, requires = "gpu", value_delimiter = ',', value_name = "STAGE,...")]
    only: Vec<Stage>,
    /// Run only the kernel checks whose name holds this
    #[arg(long, requires = "gpu", value_name = "TEXT")]
    case: Option<String>,
    /// A config.json whose shape is measured [default: Qwen2.5-7B's]
    #[arg(long, requires = "gpu", value_name = "FILE")]
    shape: Option<PathBuf>,
    #[command(flatten)]
    layers: ConfigArgs,
    /// Print each finding as a line of JSON
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Stage {
    /// Compare each kernel with the CPU's
    Kernels,
    /// Compare log-probs, gradients, an update and sampling with the CPU's
    Step,
    /// Time each kernel
    Profile,
    /// Time decoding and learning, with random weights
    Speed,
    /// Compare the memory that is reserved with the plan
    Memory,
}

#[derive(Clone, Copy, PartialEq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
enum Status {
    Ok,
    /// Worth a look, and no reason not to train.
    Flagged,
    Failed,
}

struct Report {
    json: bool,
    failures: usize,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let mut report = Report { json: self.json, failures: 0 };
        if !self.gpu {
            let config = self.layers.resolve(Sources::default(), &[])?;
            list_devices(&mut report)?;
            return toolchains::list(&config, &mut report);
        }
        let sources = Sources::text("the doctor's workload", WORKLOAD)?;
        let mut config =
            self.layers.resolve(sources, &[("--device", "device", given(&self.device))])?;
        let shape = self.shape.as_deref().map_or(Ok(model::qwen_7b()), text::read_json)?;
        let (gpu, why) = models::processor(&config)?;
        if config.device == Device::Cpu {
            return Err(bad_input!("--gpu needs a GPU, but `device` is cpu"));
        }
        ensure!(gpu.is_gpu(), "there is no GPU to check: {why}");
        report.add(
            Status::Ok,
            "device",
            &gpu.to_string(),
            json!({ "free_bytes": gpu.free_bytes() }),
        )?;

        let wants = |stage: Stage| self.only.is_empty() || self.only.contains(&stage);
        if wants(Stage::Kernels) {
            let part = self.case.as_deref().unwrap_or("");
            let mut checks = checks::against_cpu(&gpu, part).peekable();
            ensure_input!(
                checks.peek().is_some(),
                "--case: no kernel check on {gpu} is named `{part}`"
            );
            for check in checks {
                report.compare(
                    check.name,
                    check.gap.map_err(Into::into),
                    checks::tolerance(&gpu),
                )?;
            }
        }
        if wants(Stage::Step) {
            let checked = step::against_cpu(&config, &gpu, &mut report);
            report.record_failure("a training step", checked)?;
        }
        let folder = model::folder(&shape)?;
        config.model.name = folder.path().display().to_string();
        config.memory.learns = true;
        if wants(Stage::Profile) {
            let timed = profile::each_kernel(&config, &gpu, &mut report);
            report.record_failure("timing the kernels", timed)?;
        }
        if wants(Stage::Speed) || wants(Stage::Memory) {
            let measured = timing::measure(
                &config,
                &gpu,
                [Stage::Speed, Stage::Memory].map(wants),
                &mut report,
            );
            report.record_failure("measuring", measured)?;
        }
        ensure!(report.failures == 0, "{} of the checks failed", report.failures);
        Ok(())
    }
}

fn list_devices(report: &mut Report) -> Result<()> {
    let found = [
        ("cpu", Ok(Processor::cpu())),
        ("cuda", Processor::cuda()),
        ("wgpu", Processor::wgpu(false)),
    ];
    found.into_iter().try_for_each(|(name, found)| match found {
        Ok(on) => {
            report.add(Status::Ok, name, &on.to_string(), json!({ "free_bytes": on.free_bytes() }))
        }
        Err(problem) => report.add(Status::Flagged, name, &problem, json!({})),
    })
}

impl Report {
    /// `figures` is an object with the numbers of `detail`.
    fn add(&mut self, status: Status, check: &str, detail: &str, mut figures: Json) -> Result<()> {
        self.failures += usize::from(status == Status::Failed);
        figures["check"] = check.into();
        figures["status"] = json!(status);
        figures["detail"] = detail.into();
        let text = format!("{:<8}{check}: {detail}", figures["status"].as_str().unwrap_or(""));
        print_result(self.json, figures, text)
    }

    fn compare(&mut self, check: &str, gap: Result<f32>, tolerance: f32) -> Result<()> {
        let Ok(gap) = gap else { return self.record_failure(check, gap.map(drop)) };
        let status = if gap <= tolerance { Status::Ok } else { Status::Failed };
        let detail = format!("{gap:.1e} from the CPU, of {tolerance:.1e} allowed");
        self.add(status, check, &detail, json!({ "gap": gap, "tolerance": tolerance }))
    }

    /// Reports an error, so that the later stages still run.
    fn record_failure(&mut self, check: &str, result: Result<()>) -> Result<()> {
        let Err(error) = result else { return Ok(()) };
        self.add(Status::Failed, check, &format!("{error:#}"), json!({ "error": true }))
    }
}
