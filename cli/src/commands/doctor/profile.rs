//! The time of each kernel, at a model's widths.

use anyhow::Result;
use kernels::Processor;
use kernels::checks::{self, Timing, Workload};
use rlcore::Config;
use serde_json::json;

use super::timing::{BATCHES, contexts};
use super::{Report, Status};

pub fn each_kernel(config: &Config, gpu: &Processor, report: &mut Report) -> Result<()> {
    let shape = models::dimensions(&config.model)?;
    let prompt = config.memory.prompt_tokens;
    let sampling = &config.sampling;
    let group = prompt + sampling.group_size * sampling.max_new_tokens;
    let work = Workload {
        widths: shape.widths,
        vocabulary: shape.vocabulary,
        heads: shape.heads,
        rank: config.model.lora.rank,
        batches: BATCHES.into_iter().filter(|rows| *rows <= config.train.concurrency).collect(),
        rows: group.min(shape.context),
        contexts: contexts(shape.context),
    };
    let on = gpu.clone().with_tensor_cores_for(work.widths, work.heads);
    let mut printed = Ok(());
    let timed = checks::profile(&on, &work, &mut |timing| {
        if printed.is_ok() {
            printed = add(timing, report);
        }
    });
    on.release();
    printed.and(Ok(timed?))
}

fn add(timing: Timing, report: &mut Report) -> Result<()> {
    let Timing { operation, sizes, seconds, flops, bytes } = timing;
    let mut figures =
        json!({ "operation": operation, "seconds": seconds, "flops": flops, "bytes": bytes });
    sizes.iter().for_each(|(name, size)| figures[name] = json!(size));
    let sizes = Vec::from_iter(sizes.iter().map(|(name, size)| format!("{name} {size}")));
    let [tflops, gigabytes] = [flops as f64 / 1e12, bytes as f64 / 1e9].map(|all| all / seconds);
    let detail = format!("{:.0} µs, {tflops:.1} TFLOP/s, {gigabytes:.0} GB/s", 1e6 * seconds);
    report.add(Status::Ok, &format!("{operation}, {}", sizes.join(", ")), &detail, figures)
}
