//! The decoder as a [`Policy`].

use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, ensure};
use burn::tensor::Device;
use kernels::on_all_cores;
use rlcore::config::{self, Model};
use rlcore::{
    Adapter, Context, Matrices, NotFinite, Plugin, Sampler, Seed, Template, Weights, bad_input,
    text,
};
use rltrain::{AdamW, Batch, Policy, Scores};
use serde::{Deserialize, Serialize};

use crate::adamw::Moments;
use crate::architecture::Architecture;
use crate::decoder::Decoder;
use crate::hub::Files;
use crate::lora::{self, Lora};
use crate::sampler::LocalSampler;
use crate::template::ChatTemplate;
use crate::weights;

const OPTIMIZER: &str = "optimizer.json";
const MEAN: &str = "optimizer_mean.safetensors";
const VARIANCE: &str = "optimizer_variance.safetensors";

/// A model's tokenizer and chat template, without its weights.
pub fn template(model: &Model) -> Result<Arc<dyn Template>> {
    Ok(Arc::new(describe(model)?.2))
}

/// The `model.decoder` table. The model's settings stand in `model` itself.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct DecoderConfig {}

#[derive(Serialize, Deserialize)]
struct OptimizerState {
    updates: u64,
}

struct DecoderPolicy {
    model: Model,
    decoder: Arc<Decoder>,
    template: Arc<ChatTemplate>,
    sampler: Arc<LocalSampler>,
    fingerprint: String,
    lora: Lora,
    /// The initial adapter; with none, the reference is the base model.
    reference: Option<Lora>,
    gradient: Option<Lora>,
    /// Made at the first update, so that a model which only samples does not pay for them.
    moments: Option<Moments>,
}

rlcore::register!(dyn Policy, "decoder", DecoderConfig);

impl Plugin<dyn Policy> for DecoderConfig {
    fn build(self, cx: &Context) -> Result<Box<dyn Policy>> {
        let model = cx.config.model.clone();
        let device = match cx.config.device {
            config::Device::Auto | config::Device::Cpu => Device::flex(),
            _ => {
                return Err(bad_input!(
                    "this build runs only on the CPU. Set `device` to `cpu` or `auto`"
                ));
            }
        };
        let (files, shape, template) = describe(&model)?;
        let initial = model.adapter.as_deref().map(Adapter::read).transpose()?;
        let mut weights = weights::Weights::open(&files, &device, model.quant)?;
        let decoder = Arc::new(Decoder::load(&mut weights, shape, device)?);
        let identity =
            format!("{} {} {}", weights.finish()?, template.hash, decoder.shape.identity());
        let fingerprint = blake3::hash(identity.as_bytes()).to_string();
        let adapter =
            model.adapter.as_ref().map_or("no adapter".into(), |path| path.display().to_string());
        tracing::info!(
            "loaded {} with {adapter} on the CPU ({})",
            model.name,
            kernels::instruction_set()
        );
        let base = initial.as_ref().map_or("", |adapter| &adapter.base_model);
        if !base.is_empty() && Path::new(base).file_name() != Path::new(&model.name).file_name() {
            tracing::warn!("the adapter was trained on {base}, which may be another model");
        }

        let seed = Seed(cx.config.seed).child("lora", 0);
        let matrices = lora::initialize(&decoder.shape, &model.lora, seed, initial.as_ref())?;
        let lora = Lora::from_matrices(&decoder, &matrices, model.lora.rank, model.lora.alpha)?;
        let reference = initial.map(|_| lora.clone());
        let template = Arc::new(template);
        let sampler =
            Arc::new(LocalSampler::start(decoder.clone(), template.clone(), reference.clone())?);
        Ok(Box::new(DecoderPolicy {
            model,
            decoder,
            template,
            sampler,
            fingerprint,
            lora,
            reference,
            gradient: None,
            moments: None,
        }))
    }
}

impl Policy for DecoderPolicy {
    fn logprobs(&self, batch: &Batch, weights: Weights) -> Result<Vec<f32>> {
        if batch.targets.is_empty() {
            return Ok(Vec::new());
        }
        let lora =
            if weights == Weights::Reference { self.reference.as_ref() } else { Some(&self.lora) };
        let pass = on_all_cores(|| self.decoder.forward(batch, lora, false))?;
        let logprobs: Vec<f32> = pass.scores.logprobs.try_into_vec_as()?;
        ensure!(
            logprobs.iter().all(|value| value.is_finite()),
            NotFinite("the model's log-probs".into())
        );
        Ok(logprobs)
    }

    fn backward(
        &mut self,
        batch: &Batch,
        loss: &mut dyn FnMut(Scores) -> Result<Scores>,
    ) -> Result<()> {
        if batch.targets.is_empty() {
            return Ok(());
        }
        let pass = on_all_cores(|| self.decoder.forward(batch, Some(&self.lora), true))?;
        let grad = loss(Scores {
            logprobs: pass.scores.logprobs.clone(),
            entropy: pass.scores.entropy.clone(),
        })?;
        let mut gradient = on_all_cores(|| self.decoder.backward(pass, &self.lora, grad));
        if let Some(earlier) = self.gradient.take() {
            for (sum, earlier) in gradient.tensors_mut().zip(earlier.tensors()) {
                sum.inplace(|sum| sum + earlier.clone());
            }
        }
        self.gradient = Some(gradient);
        Ok(())
    }

    fn gradients(&self) -> Result<Matrices> {
        self.gradient
            .clone()
            .unwrap_or_else(|| self.lora.zeros_like())
            .to_matrices(&self.decoder.shape)
    }

    fn set_gradients(&mut self, gradients: &Matrices) -> Result<()> {
        self.gradient = Some(self.shaped(gradients)?);
        Ok(())
    }

    fn step(&mut self, optimizer: &AdamW) -> Result<f64> {
        let gradient = self.gradient.take().unwrap_or_else(|| self.lora.zeros_like());
        let moments = self.moments.get_or_insert_with(|| Moments::new(&self.lora));
        moments.update(&mut self.lora, &gradient, optimizer)
    }

    fn adapter(&self) -> Result<Adapter> {
        let Model { name, lora, .. } = &self.model;
        Ok(Adapter::new(name, lora.rank, lora.alpha, self.lora.to_matrices(&self.decoder.shape)?))
    }

    fn sampler(&self) -> Arc<dyn Sampler> {
        self.sampler.clone()
    }

    fn template(&self) -> Arc<dyn Template> {
        self.template.clone()
    }

    fn fingerprint(&self) -> String {
        self.fingerprint.clone()
    }

    fn save(&self, folder: &Path) -> Result<()> {
        let state =
            OptimizerState { updates: self.moments.as_ref().map_or(0, |moments| moments.updates) };
        std::fs::write(folder.join(OPTIMIZER), serde_json::to_string(&state)?)?;
        if let Some(moments) = &self.moments {
            moments.mean.to_matrices(&self.decoder.shape)?.write(&folder.join(MEAN))?;
            moments.variance.to_matrices(&self.decoder.shape)?.write(&folder.join(VARIANCE))?;
        }
        Ok(())
    }

    fn restore(&mut self, adapter: &Adapter, folder: &Path) -> Result<()> {
        let OptimizerState { updates } = text::read_json(&folder.join(OPTIMIZER))?;
        let read = |file: &str| self.shaped(&Matrices::read(&folder.join(file))?);
        let moments = (updates > 0)
            .then(|| anyhow::Ok(Moments { updates, mean: read(MEAN)?, variance: read(VARIANCE)? }));
        (self.moments, self.lora, self.gradient) =
            (moments.transpose()?, self.shaped(&adapter.weights)?, None);
        Ok(())
    }
}

impl DecoderPolicy {
    fn shaped(&self, matrices: &Matrices) -> Result<Lora> {
        Lora::from_matrices(&self.decoder, matrices, self.model.lora.rank, self.model.lora.alpha)
    }
}

fn describe(model: &Model) -> Result<(Files, Architecture, ChatTemplate)> {
    let files = Files::open(model)?;
    let shape = Architecture::read(&files.required("config.json")?)?;
    let template = ChatTemplate::load(&files, shape.context)?;
    Ok((files, shape, template))
}
