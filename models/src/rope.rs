//! The frequencies of rotary position embeddings, with the scalings that stretch a context.

use std::f64::consts::TAU;

use anyhow::{Context, Result, bail, ensure};
use burn::tensor::TensorData;
use rlcore::unknown_name;
use serde::Deserialize;

const KINDS: [&str; 5] = ["default", "linear", "dynamic", "llama3", "yarn"];
const BETA_FAST: f64 = 32.0;
const BETA_SLOW: f64 = 1.0;

/// `rope_parameters` or `rope_scaling`.
#[derive(Default, Deserialize)]
pub(crate) struct RopeConfig {
    pub rope_theta: Option<f64>,
    rope_type: Option<String>,
    r#type: Option<String>,
    factor: Option<f64>,
    original_max_position_embeddings: Option<f64>,
    low_freq_factor: Option<f64>,
    high_freq_factor: Option<f64>,
    beta_fast: Option<f64>,
    beta_slow: Option<f64>,
    attention_factor: Option<f64>,
    truncate: Option<bool>,
    mscale: Option<f64>,
    partial_rotary_factor: Option<f64>,
}

#[derive(Clone, Debug)]
pub(crate) struct Rope {
    /// Radians per position, for each pair of a head.
    frequencies: Vec<f32>,
    /// Multiplies the sines and cosines.
    pub gain: f32,
    pub theta: f32,
    pub scaling: Scaling,
    /// The main settings, as text.
    pub identity: String,
}

/// How the frequencies came about, for an export to say.
#[derive(Clone, Debug)]
pub(crate) enum Scaling {
    None,
    Linear {
        factor: f32,
    },
    /// With the paper's values for all else.
    Yarn {
        factor: f32,
        original_context: u32,
    },
    /// What each frequency was divided by.
    Other {
        slowdowns: Vec<f32>,
    },
}

impl RopeConfig {
    /// The embedding for heads of `size`, and the context that it allows.
    pub fn build(&self, theta: f64, size: usize, mut context: usize) -> Result<(Rope, usize)> {
        let kind =
            self.rope_type.as_ref().or(self.r#type.as_ref()).map_or("default", String::as_str);
        let needed = |value: Option<f64>, key: &str| {
            value
                .filter(|v| *v > 0.0)
                .with_context(|| format!("`{kind}` RoPE scaling needs a positive `{key}`"))
        };
        ensure!(
            self.partial_rotary_factor.is_none_or(|share| share == 1.0),
            "`partial_rotary_factor` is not supported"
        );
        let theta = needed(self.rope_theta.or(Some(theta)), "rope_theta")?;
        let original = self.original_max_position_embeddings.unwrap_or(context as f64);
        // In f32, as transformers has them: at long positions the last bit shows.
        let plain =
            |pair: usize| f64::from(1.0 / (theta as f32).powf((2 * pair) as f32 / size as f32));
        let mut gain = 1.0;
        // For each pair, how much of the slow-down by `factor` it takes.
        let slowed: Box<dyn Fn(usize) -> f64> = match kind {
            // Dynamic scaling begins only past the context, which is never exceeded.
            "default" | "dynamic" => Box::new(|_| 0.0),
            "linear" => Box::new(|_| 1.0),
            "llama3" => {
                let low = needed(self.low_freq_factor, "low_freq_factor")?;
                let high = needed(self.high_freq_factor, "high_freq_factor")?;
                Box::new(move |pair| (high - original * plain(pair) / TAU) / (high - low))
            }
            // arXiv 2309.00071.
            "yarn" => {
                ensure!(self.mscale.is_none(), "`mscale` in YaRN scaling is not supported");
                let factor = needed(self.factor, "factor")?;
                gain = self.attention_factor.unwrap_or(1.0 + 0.1 * factor.max(1.0).ln());
                context = context.max((original * factor) as usize);
                let pair_with =
                    |turns: f64| size as f64 * (original / (turns * TAU)).ln() / (2.0 * theta.ln());
                let mut first = pair_with(self.beta_fast.unwrap_or(BETA_FAST));
                let mut last = pair_with(self.beta_slow.unwrap_or(BETA_SLOW));
                if self.truncate != Some(false) {
                    (first, last) = (first.floor(), last.ceil());
                }
                let first = first.max(0.0);
                let last = last.min(size as f64 - 1.0);
                Box::new(move |pair| (pair as f64 - first) / (last - first).max(1e-3))
            }
            other => bail!("{}", unknown_name("RoPE scaling", other, KINDS)),
        };
        let factor = if kind == "default" { 1.0 } else { needed(self.factor, "factor")? };
        let scaled = |pair: usize| {
            let share = slowed(pair).clamp(0.0, 1.0);
            (plain(pair) * (1.0 - share + share / factor)) as f32
        };
        let frequencies = Vec::from_iter((0..size / 2).map(scaled));
        let slowdown = |pair: usize| plain(pair) as f32 / frequencies[pair];
        let scaling = match kind {
            "default" | "dynamic" => Scaling::None,
            "linear" => Scaling::Linear { factor: factor as f32 },
            "yarn" if self.has_yarn_defaults() => {
                Scaling::Yarn { factor: factor as f32, original_context: original as u32 }
            }
            _ => Scaling::Other { slowdowns: (0..size / 2).map(slowdown).collect() },
        };
        let identity = format!("{kind} {theta} {factor}");
        Ok((
            Rope { frequencies, gain: gain as f32, theta: theta as f32, scaling, identity },
            context,
        ))
    }

    fn has_yarn_defaults(&self) -> bool {
        self.beta_fast.is_none_or(|turns| turns == BETA_FAST)
            && self.beta_slow.is_none_or(|turns| turns == BETA_SLOW)
            && self.attention_factor.is_none()
            && self.truncate != Some(false)
    }
}

impl Rope {
    /// The table that [`kernels::rope`] takes, with a row for each position.
    pub fn angles(&self, positions: &[usize]) -> TensorData {
        let mut table = Vec::with_capacity(positions.len() * 2 * self.frequencies.len());
        for position in positions {
            let angles = || self.frequencies.iter().map(|frequency| *position as f32 * frequency);
            table.extend(
                angles().map(f32::cos).chain(angles().map(f32::sin)).map(|value| value * self.gain),
            );
        }
        TensorData::new(table, [positions.len(), 2 * self.frequencies.len()])
    }
}
