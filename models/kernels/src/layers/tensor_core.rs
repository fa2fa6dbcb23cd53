//! The layers on the tensor cores' kernels.

use burn::backend::Cube;
use burn::tensor::{DType, Tensor, TensorData};
use temper_gpu::tensor_core::{self, Gradients, Output, Rotary, Schedule};
use temper_gpu::{CubeTensor as Buffer, FactorCopy, Strided};

use super::parameters::{ALIGNMENT, AdapterShape, Factors};
use crate::gpu::{check_buffers, gpu_buffer};
use crate::{
    Attended, DeviceError, Heads, KvCache, Layout, Linear, NF4_LEVELS, Norm, PAGE, Parameters,
    Part, Placement, Processor, Projections, Scored, SelfAttention, Stored, Targets, Update,
};

/// A prefill of at most this many rows is split along its keys, as decoding is.
const SHORT_PREFILL: usize = 64;

struct TensorCoreAttention {
    heads: Heads,
    /// The gains of the queries and of the keys, joined.
    norm: Option<Norm>,
}

pub(crate) fn linear(parts: Vec<Part>, on: &Processor) -> Result<Box<dyn Linear>, DeviceError> {
    let inputs = parts[0].matrix.shape()[1];
    let outputs = Vec::from_iter(parts.iter().map(|part| part.matrix.shape()[0]));
    let bias = parts.iter().any(|part| part.bias.is_some()).then(|| {
        let own = |(part, len): (&Part, &usize)| {
            part.bias.clone().unwrap_or_else(|| TensorData::new(vec![0.0f32; *len], [*len]))
        };
        join(parts.iter().zip(&outputs).map(own), 1, on)
    });
    let packed = parts.iter().map(|part| match &part.matrix {
        Stored::Nf4(matrix) => Some((&matrix.codes[..], &matrix.scales[..])),
        Stored::Dense(_) => None,
    });
    let mut layer = match packed.collect::<Option<Vec<_>>>() {
        Some(packed) => {
            let like = gpu_buffer(&Tensor::<1>::empty([1], &on.device));
            tensor_core::Linear::nf4(&like, &packed, inputs, &NF4_LEVELS)
        }
        // A checkpoint may have left some parts dense.
        None => {
            let matrices = parts.into_iter().map(|part| part.matrix.into_dense());
            tensor_core::Linear::dense(&join(matrices, inputs, on), outputs)
        }
    };
    if let Some(bias) = &bias {
        layer = layer.with_bias(bias);
    }
    check_buffers(std::slice::from_ref(layer.weights()))?;
    Ok(Box::new(layer))
}

pub(crate) fn self_attention(heads: Heads, norms: Option<[Norm; 2]>) -> Box<dyn SelfAttention> {
    let norm = norms.map(|[queries, keys]| Norm {
        gain: Tensor::cat(vec![queries.gain, keys.gain], 0),
        epsilon: queries.epsilon,
    });
    Box::new(TensorCoreAttention { heads, norm })
}

/// Copies an adapter's factors in the order of [`tensor_core::Update`].
pub(crate) fn updates(parameters: &Parameters, scale: f32) -> Result<Vec<Update>, DeviceError> {
    let AdapterShape { rank, linears, starts, .. } = &*parameters.shape;
    let (rank, stride) = (*rank, tensor_core::Update::stride(*rank));
    let mut moves = Vec::new();
    let mut places = Vec::new();
    let mut len = 0;
    for ((inputs, parts), starts) in linears.iter().zip(starts) {
        let width = parts.len() * stride;
        let (a, mut b) = (len, len + inputs * width);
        places.push([a, b]);
        for (part, (&outputs, &[from_a, from_b])) in parts.iter().zip(starts).enumerate() {
            moves.push(FactorCopy {
                features: *inputs,
                from: Strided { start: from_a, strides: [rank, 1] },
                to: Strided { start: a + part * stride, strides: [width, 1] },
            });
            moves.push(FactorCopy {
                features: outputs,
                from: Strided { start: from_b, strides: [1, outputs] },
                to: Strided { start: b, strides: [stride, 1] },
            });
            b += outputs * stride;
        }
        len = b.next_multiple_of(ALIGNMENT);
    }
    let values = gpu_buffer(parameters.values());
    let buffer =
        Box::new(temper_gpu::rearrange(&values, &moves, [rank, stride], (len, DType::BF16)));
    check_buffers(std::slice::from_ref(&buffer))?;
    let update = |(place, starts): ([usize; 2], &Vec<[usize; 2]>)| Update {
        factors: Factors::Fused { buffer: buffer.clone(), starts: place, rank, scale },
        starts: starts.clone(),
    };
    Ok(places.into_iter().zip(starts).map(update).collect())
}

/// The runs of a layout, as a [`Schedule`] takes them.
pub(crate) fn sequences(layout: &Layout) -> Vec<tensor_core::Sequence> {
    let page = |page: &crate::Page| tensor_core::Page { slot: page.index * PAGE, len: page.filled };
    let sequence = |run: &crate::Run| tensor_core::Sequence {
        rows: run.len,
        pages: run.pages.iter().map(page).collect(),
    };
    layout.runs.iter().map(sequence).collect()
}

impl Linear for tensor_core::Linear {
    fn project(&self, x: &Tensor<2>, update: Option<&Update>) -> Projections {
        tensor(self.forward(&gpu_buffer(x), update.map(factors), None, DType::F32)).into()
    }

    fn add_to(&self, residual: Tensor<2>, x: &Tensor<2>, update: Option<&Update>) -> Tensor<2> {
        tensor(self.forward(
            &gpu_buffer(x),
            update.map(factors),
            Some(&gpu_buffer(&residual)),
            DType::BF16,
        ))
    }

    fn gated(
        &self,
        x: &Tensor<2>,
        update: Option<&Update>,
        keep: bool,
    ) -> (Tensor<2>, Option<Projections>) {
        let (gated, parts) = self.gated(&gpu_buffer(x), update.map(factors), keep);
        (tensor(gated), parts.map(|parts| tensor(parts).into()))
    }

    fn parts(&self, x: &Tensor<2>, update: &Update) -> Projections {
        tensor(self.forward(&gpu_buffer(x), Some(factors(update)), None, DType::BF16)).into()
    }

    fn gate(&self, parts: &Projections) -> Tensor<2> {
        tensor(tensor_core::swiglu(&gpu_buffer(&parts.0[0])))
    }

    fn gate_backward(&self, parts: Projections, grad: Tensor<2>) -> Projections {
        tensor(tensor_core::swiglu_backward(gpu_buffer(&parts.0[0]), &gpu_buffer(&grad))).into()
    }

    fn backward(
        &self,
        x: Tensor<2>,
        update: &Update,
        grad: Projections,
        sums: &mut Parameters,
    ) -> Tensor<2> {
        let (input, sums) = (gpu_buffer(&x), &gpu_buffer(sums.values()));
        drop(x);
        let sums = Gradients { sums, starts: &update.starts };
        tensor(self.backward(input, factors(update), &gpu_buffer(&grad.0[0]), sums))
    }

    fn logits(&self, x: &Tensor<2>) -> Tensor<2> {
        tensor(self.forward(&gpu_buffer(x), None, None, DType::F32))
    }

    fn logits_backward(&self, x: &Tensor<2>, grad: Vec<f32>, on: &Processor) -> Tensor<2> {
        let shape = [x.dims()[0], self.padded_outputs()];
        let mut padded = vec![0.0; shape[0] * shape[1]];
        for (to, from) in padded.chunks_mut(shape[1]).zip(grad.chunks(grad.len() / shape[0])) {
            to[..from.len()].copy_from_slice(from);
        }
        let grad: Tensor<2> = on.upload(TensorData::new(padded, shape), DType::BF16);
        tensor(self.input_gradient(&gpu_buffer(&grad)))
    }

    fn scores(&self, x: &Tensor<2>, targets: &Targets, keep: bool) -> Scored {
        let (scores, kept) = output(self, targets).forward(&gpu_buffer(x), keep);
        Scored {
            scores: tensor(scores),
            logits: kept.into_iter().map(|pair| pair.map(tensor)).collect(),
        }
    }

    fn scores_backward(
        &self,
        x: &Tensor<2>,
        targets: &Targets,
        Scored { scores, logits }: Scored,
        grad: &Tensor<2>,
    ) -> Tensor<2> {
        let kept = logits.into_iter().map(|pair| pair.each_ref().map(gpu_buffer)).collect();
        tensor(output(self, targets).backward(
            &gpu_buffer(x),
            (&gpu_buffer(&scores), kept),
            &gpu_buffer(grad),
        ))
    }
}

/// It saves the queries, the keys and values, the log-sums, and for head norms the projections.
impl SelfAttention for TensorCoreAttention {
    fn forward(&self, qkv: Projections, at: &Placement, cache: Option<&mut KvCache>) -> Attended {
        let [qkv] = qkv.into_array();
        let cache = cache.map(|cache| gpu_buffer(cache.pages()));
        let schedule = self.schedule(&at.layout, &gpu_buffer(&qkv));
        let tensor_core::Attended { mixed, queries, keys_and_values, log_sums } =
            tensor_core::attend(&gpu_buffer(&qkv), &self.rotary(at), schedule, cache.as_ref());
        let saved = [queries, keys_and_values, log_sums].map(tensor).into_iter();
        Attended {
            mixed: tensor(mixed),
            saved: saved.chain(self.norm.as_ref().map(|_| qkv)).collect(),
        }
    }

    fn backward(&self, attended: Attended, at: &Placement, grad: Tensor<2>) -> Projections {
        let (saved, grad) = (|at: usize| gpu_buffer(&attended.saved[at]), gpu_buffer(&grad));
        let projected = self.norm.as_ref().map(|_| saved(3));
        let attended = tensor_core::Attended {
            mixed: gpu_buffer(&attended.mixed),
            queries: saved(0),
            keys_and_values: saved(1),
            log_sums: saved(2),
        };
        let (rotary, schedule) = (&self.rotary(at), self.schedule(&at.layout, &grad));
        tensor(tensor_core::attend_backward(
            &attended,
            (rotary, projected.as_ref()),
            schedule,
            &grad,
        ))
        .into()
    }
}

impl TensorCoreAttention {
    fn rotary(&self, at: &Placement) -> Rotary {
        let norm = self.norm.as_ref().map(|norm| (gpu_buffer(&norm.gain), norm.epsilon));
        Rotary { heads: self.heads.into(), angles: gpu_buffer(&at.angles), norm }
    }

    fn schedule<'a>(&self, layout: &'a Layout, like: &Buffer) -> &'a Schedule {
        let heads = self.heads.into();
        let rows = layout.positions().len();
        layout.schedule.get_or_init(|| match &layout.spans {
            Some(spans) => Schedule::tree(like, heads, spans),
            None if layout.runs.len() == 1 && rows > SHORT_PREFILL => {
                Schedule::prefill(like, heads, &sequences(layout))
            }
            None => {
                let pages = layout.runs.iter().flat_map(|run| &run.pages);
                let pages = pages.map(|page| page.index + 1).max().unwrap_or(0);
                let schedule = Schedule::decoding(like, heads, rows, pages);
                schedule.set_sequences(heads, &sequences(layout));
                schedule
            }
        })
    }
}

impl Stored {
    fn shape(&self) -> [usize; 2] {
        match self {
            Self::Dense(data) => data.shape().dims(),
            Self::Nf4(matrix) => matrix.shape,
        }
    }
}

/// The rows of all these in turn, in bf16.
fn join(all: impl Iterator<Item = TensorData>, width: usize, on: &Processor) -> Buffer {
    let mut bytes = Vec::new();
    all.for_each(|data| bytes.extend_from_slice(data.convert_dtype(DType::BF16).bytes()));
    let shape = [bytes.len() / 2 / width, width];
    gpu_buffer(&on.upload::<2>(TensorData::from_bytes_vec(bytes, shape, DType::BF16), DType::BF16))
}

fn factors(update: &Update) -> tensor_core::Update<'_> {
    let &Factors::Fused { ref buffer, starts: [a, b], rank, scale } = &update.factors else {
        unreachable!("an update is made for its layer's processor")
    };
    tensor_core::Update { factors: buffer, a, b, rank, scale }
}

fn output<'a>(layer: &'a tensor_core::Linear, targets: &'a Targets) -> Output<'a> {
    let Targets { ref tokens, temperature, piece } = *targets;
    Output { layer, targets: tokens, temperature, max_rows: piece }
}

fn tensor(buffer: Buffer) -> Tensor<2> {
    Tensor::from_primitive::<Cube>(buffer)
}
