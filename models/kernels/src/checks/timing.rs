//! The time of each operation by itself, at a model's widths.

use std::time::Instant;

use burn::backend::Dispatch;
use burn::tensor::{DType, Tensor};

use super::Inputs;
use super::layers::Layer;
use crate::backend::{Kernels, raw, wrap};
#[cfg(feature = "gpu")]
use crate::gpu::gpu_buffer;
use crate::{
    AdamStep, DeviceError, Draw, Heads, KvCache, Layout, NF4_BLOCK, Norm, PAGE, Page, Part,
    Processor, Projections, Run, Targets, read,
};

/// A product cycles through copies of its matrix that total this many bytes, more than any GPU's
/// cache holds.
const UNCACHED_BYTES: usize = 150_000_000;
const MAX_COPIES: usize = 16;
/// The rows that have logits at a time.
const PIECE: usize = 512;

/// The sizes to time.
#[derive(Clone, Debug)]
pub struct Workload {
    /// The hidden and the intermediate size.
    pub widths: [usize; 2],
    /// Of the output layer.
    pub vocabulary: usize,
    /// The shape of attention.
    pub heads: Heads,
    /// LoRA's.
    pub rank: usize,
    /// Sequences that are decoded together.
    pub batches: Vec<usize>,
    /// The rows of a learning pass.
    pub rows: usize,
    /// Lengths of a sequence, from the shortest on.
    pub contexts: Vec<usize>,
}

/// One call of one operation.
#[derive(Clone, Debug)]
pub struct Timing {
    /// Its name.
    pub operation: &'static str,
    /// Its sizes by name, `rows` first.
    pub sizes: Vec<(&'static str, usize)>,
    /// The fastest of a few rounds.
    pub seconds: f64,
    /// The arithmetic that it needs, a multiplication and an addition counting as two.
    pub flops: usize,
    /// What it must read and write at least.
    pub bytes: usize,
}

struct Timer<'a> {
    inputs: Inputs<'a>,
    work: &'a Workload,
    report: &'a mut (dyn FnMut(Timing) + Send),
}

/// Times each operation, and reports it at once. Products include LoRA.
pub fn profile(
    on: &Processor,
    work: &Workload,
    report: &mut (dyn FnMut(Timing) + Send),
) -> Result<(), DeviceError> {
    let ([hidden, inner], Heads { queries, keys, size }) = (work.widths, work.heads);
    let mut timer = Timer { inputs: Inputs { on, rounding: on.dtype(), state: 1 }, work, report };
    timer.products(hidden, &[queries * size, keys * size, keys * size])?;
    timer.products(queries * size, &[hidden])?;
    timer.products(hidden, &[inner; 2])?;
    timer.products(inner, &[hidden])?;
    timer.output_layer()?;
    work.contexts.iter().try_for_each(|context| timer.attention(*context))?;
    work.batches.iter().try_for_each(|rows| timer.decoding_attention(*rows, work.contexts[0]))?;
    work.contexts[1..].iter().try_for_each(|context| timer.decoding_attention(1, *context))?;
    timer.rest()
}

/// The bytes that a plain copy reads and writes in a second.
pub fn bandwidth(on: &Processor, bytes: usize) -> Result<f64, DeviceError> {
    let shape = [bytes.div_ceil(4 << 10), 1 << 10];
    on.pass(|| {
        let like = raw(&Tensor::<1>::empty([1], (&on.device, DType::F32)));
        let [from, to] = [(); 2].map(|()| Dispatch::blank(like.clone(), shape));
        let mut to = Some(to);
        let seconds = time(10, |_| {
            to = to.take().map(|to| Dispatch::set_rows(to, 0, from.clone()));
            to.clone().map(wrap).expect("it is put back")
        })?;
        Ok((2 * 4 * shape[0] * shape[1]) as f64 / seconds)
    })
}

impl Timer<'_> {
    fn products(&mut self, inputs: usize, parts: &[usize]) -> Result<(), DeviceError> {
        let outputs = parts.iter().sum::<usize>();
        let Workload { rank, batches, rows, .. } = self.work;
        let factors = rank * (parts.len() * inputs + outputs);
        let weights = inputs * outputs / 2 + 4 * inputs * outputs / NF4_BLOCK + 2 * factors;
        let copies = (0..UNCACHED_BYTES.div_ceil(weights).min(MAX_COPIES))
            .map(|_| Layer::new(&mut self.inputs, inputs, parts, *rank, true));
        let copies = copies.collect::<Result<Vec<_>, _>>()?;
        let timing = |operation, rows: usize, passes: usize, seconds| Timing {
            operation,
            sizes: vec![("rows", rows), ("inputs", inputs), ("outputs", outputs)],
            seconds,
            flops: 2 * rows * (inputs * outputs + passes * factors),
            bytes: weights + 2 * rows * (inputs + outputs),
        };
        for &rows in batches.iter().chain([rows]) {
            let x = self.inputs.rows([rows, inputs]);
            let seconds = time_graph(&x, copies.len(), |copy| {
                copies[copy].linear.parts(&x, &copies[copy].update).0.remove(0)
            })?;
            (self.report)(timing("nf4_product", rows, 1, seconds));
        }
        let Layer { linear, update, parameters, .. } = &copies[0];
        let x = self.inputs.rows([*rows, inputs]);
        let Projections(grad) = linear.parts(&x, update);
        let mut sums = parameters.zeros_like();
        let seconds = time_graph(&x, 1, |_| {
            linear.backward(x.clone(), update, Projections(grad.clone()), &mut sums)
        })?;
        (self.report)(timing("nf4_product_backward", *rows, 3, seconds));
        Ok(())
    }

    fn output_layer(&mut self) -> Result<(), DeviceError> {
        let Workload { widths: [inputs, _], vocabulary: outputs, rows, .. } = *self.work;
        let part = Part { matrix: self.inputs.matrix([outputs, inputs], false), bias: None };
        let layer = crate::linear(vec![part], self.inputs.on)?;
        let timing = |operation, rows: usize, products: usize, seconds| Timing {
            operation,
            sizes: vec![("rows", rows), ("inputs", inputs), ("outputs", outputs)],
            seconds,
            flops: 2 * products * rows * inputs * outputs,
            bytes: 2 * inputs * (outputs + rows),
        };
        for &rows in &self.work.batches {
            let x = self.inputs.rows([rows, inputs]);
            (self.report)(timing(
                "dense_product",
                rows,
                1,
                time_graph(&x, 2, |_| layer.logits(&x))?,
            ));
        }
        let (x, grad) = (self.inputs.rows([rows, inputs]), self.inputs.floats([rows, 3]));
        let targets = Targets { tokens: vec![0; rows], temperature: 1.0, piece: PIECE };
        let forward = time(1, |_| layer.scores(&x, &targets, false).scores)?;
        (self.report)(timing("scores", rows, 1, forward));
        let scores = layer.scores(&x, &targets, false).scores;
        let backward = time(1, |_| {
            let scored = crate::Scored { scores: scores.clone(), logits: Vec::new() };
            layer.scores_backward(&x, &targets, scored, &grad)
        })?;
        (self.report)(timing("scores_backward", rows, 2, backward));
        Ok(())
    }

    fn attention(&mut self, rows: usize) -> Result<(), DeviceError> {
        let heads = self.work.heads;
        let layer = crate::self_attention(heads, None, self.inputs.on);
        let width = heads.queries * heads.size;
        let at = self.inputs.place(Layout::tree([(rows, None)]), heads);
        let Projections(qkv) = self.inputs.projected(rows, heads);
        let grad = self.inputs.rows([rows, width]);
        let forward = || layer.forward(Projections(qkv.clone()), &at, None);
        let crate::Attended { mixed, saved } = forward();
        let backward = |_| {
            let attended = crate::Attended { mixed: mixed.clone(), saved: saved.clone() };
            layer.backward(attended, &at, grad.clone()).0.remove(0)
        };
        let all = [
            ("attention", 2, time(2, |_| forward().mixed)?),
            ("attention_backward", 5, time(2, backward)?),
        ];
        for (operation, products, seconds) in all {
            let sizes = sizes(rows, rows, heads);
            let flops = products * rows * rows * width;
            (self.report)(Timing { operation, sizes, seconds, flops, bytes: 4 * rows * width });
        }
        Ok(())
    }

    /// The sequences share nothing, and each call has a cache of its own.
    fn decoding_attention(&mut self, rows: usize, context: usize) -> Result<(), DeviceError> {
        let heads = self.work.heads;
        let pages = context.div_ceil(PAGE);
        let run = |row: usize| {
            let page =
                |at: usize| Page { index: row * pages + at, filled: PAGE.min(context - at * PAGE) };
            Run { len: 1, pages: (0..pages).map(page).collect() }
        };
        let at = self.inputs.place(Layout::new((0..rows).map(run).collect()), heads);
        let layer = crate::self_attention(heads, None, self.inputs.on);
        let like = self.inputs.rows([1, 1]);
        let bytes = rows * pages * heads.page_len() * self.inputs.on.dtype().size();
        let cache = |_| KvCache::zeros(heads, rows * pages, &like);
        let mut caches =
            Vec::from_iter((0..UNCACHED_BYTES.div_ceil(bytes).min(MAX_COPIES)).map(cache));
        let Projections(qkv) = self.inputs.projected(rows, heads);
        let seconds = time_graph(&like, caches.len(), |copy| {
            layer.forward(Projections(qkv.clone()), &at, Some(&mut caches[copy])).mixed
        })?;
        let sizes = sizes(rows, context, heads);
        let flops = 4 * rows * context * heads.queries * heads.size;
        (self.report)(Timing { operation: "decoding_attention", sizes, seconds, flops, bytes });
        Ok(())
    }

    fn rest(&mut self) -> Result<(), DeviceError> {
        let Workload { widths: [hidden, inner], vocabulary, rank, rows, .. } = *self.work;
        let mut report = |operation, rows: usize, bytes: usize, seconds| {
            (self.report)(Timing {
                operation,
                sizes: vec![("rows", rows)],
                seconds,
                flops: 0,
                bytes,
            });
        };
        let norm = Norm { gain: self.inputs.floats([hidden]), epsilon: 1e-6 };
        let x = self.inputs.rows([rows, hidden]);
        report("norm", rows, 4 * rows * hidden, time_graph(&x, 4, |_| norm.forward(&x))?);

        let batch = self.work.batches[self.work.batches.len() / 2];
        let logits = self.inputs.floats([batch, vocabulary]);
        let draws = vec![Draw { temperature: 1.0, top_k: 0, top_p: 1.0, uniform: 0.5 }; batch];
        let seconds = time(4, |_| wrap(Dispatch::draw(raw(&logits), &draws)))?;
        report("sampling", batch, 4 * batch * vocabulary, seconds);

        let gradient = Layer::new(&mut self.inputs, hidden, &[inner; 2], rank, true)?.parameters;
        let [mut weights, mut mean, mut variance] = [(); 3].map(|()| gradient.zeros_like());
        let step = AdamStep {
            betas: [0.9; 2],
            gains: [0.1; 2],
            variance_bias: 1.0,
            epsilon: 1e-8,
            rate: 1e-4,
            decay: 1.0,
        };
        let seconds = time(4, |_| {
            weights.adamw([&mut mean, &mut variance], &gradient, &step);
            weights.values().clone().unsqueeze()
        })?;
        let len = gradient.values().dims()[0];
        report("adamw", len, 7 * 4 * len, seconds);
        Ok(())
    }
}

fn sizes(rows: usize, context: usize, heads: Heads) -> Vec<(&'static str, usize)> {
    let Heads { queries, keys, size } = heads;
    vec![
        ("rows", rows),
        ("context", context),
        ("query_heads", queries),
        ("key_heads", keys),
        ("head_size", size),
    ]
}

/// The seconds of one of `calls` calls in a row. The first round compiles.
fn time(calls: usize, mut call: impl FnMut(usize) -> Tensor<2>) -> Result<f64, DeviceError> {
    let mut least = f64::MAX;
    for _ in 0..3 {
        let start = Instant::now();
        let last = (0..calls).map(&mut call).last().expect("there is a call");
        read(&last.slice([0..1, 0..1]))?;
        least = least.min(start.elapsed().as_secs_f64());
    }
    Ok(least / calls as f64)
}

/// [`time`] through a captured graph, for calls that take longer to launch than to run.
#[cfg(feature = "gpu")]
fn time_graph(
    like: &Tensor<2>,
    calls: usize,
    mut call: impl FnMut(usize) -> Tensor<2> + Send,
) -> Result<f64, DeviceError> {
    const REPLAYS: usize = 4;
    let all = || gpu_buffer(&(0..calls).map(&mut call).last().expect("there is a call"));
    let (graph, last) = temper_gpu::Graph::capture(&gpu_buffer(like), all)?;
    let last = Tensor::<2>::from_primitive::<burn::backend::Cube>(last);
    let mut replayed = Ok(());
    let seconds = time(REPLAYS, |_| {
        replayed = replayed.clone().and(graph.replay().map_err(DeviceError::from));
        last.clone()
    })?;
    replayed.map(|()| seconds / calls as f64)
}

#[cfg(not(feature = "gpu"))]
fn time_graph(
    _: &Tensor<2>,
    calls: usize,
    call: impl FnMut(usize) -> Tensor<2>,
) -> Result<f64, DeviceError> {
    time(calls, call)
}
