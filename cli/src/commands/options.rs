//! The flags and the output that several subcommands have in common.

use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Args;
use rlcore::config::Sources;
use rlcore::{Adapter, Config, ensure_input, registry};

use crate::ConfigArgs;
use crate::flags::{Flag, given};

const SUGGESTED: &str = "the command's defaults";

/// A config key, and the value that it has unless a config file is named or something sets it.
pub type Suggestion = (&'static str, &'static str);

#[derive(Args)]
pub struct Settings {
    /// A config file. A run's config.toml gives its settings, and --adapter its weights
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    layers: ConfigArgs,
}

#[derive(Args)]
pub struct Model {
    /// A Hub id or a folder
    #[arg(long)]
    model: Option<String>,
    /// A PEFT adapter, a run or a checkpoint
    #[arg(long, value_name = "DIR")]
    adapter: Option<PathBuf>,
    /// How the base weights are held: none or nf4
    #[arg(long)]
    quant: Option<String>,
    /// auto, cpu, cuda or wgpu
    #[arg(long)]
    device: Option<String>,
    /// Divides the logits; when sampling, 0 takes the likeliest token
    #[arg(long, value_name = "T", allow_negative_numbers = true)]
    temperature: Option<f64>,
    #[command(flatten)]
    settings: Settings,
}

impl Settings {
    pub fn config(&self, flags: &[Flag]) -> Result<Config> {
        self.resolve(None, &[], flags)
    }

    pub fn suggesting(&self, suggested: &[Suggestion]) -> Result<Config> {
        self.resolve(None, suggested, &[])
    }

    /// For completions that are given: without a config file, every language is enabled. With no
    /// weight, a toolchain is looked for only when a completion needs it.
    pub fn config_for_any_language(&self) -> Result<Config> {
        if self.config.is_some() {
            return self.config(&[]);
        }
        let others: Vec<_> =
            registry::names("executors").into_iter().filter(|name| *name != "python").collect();
        let all = [&["python"], others.as_slice()].concat();
        let weights: String = others.iter().map(|name| format!("{name}.weight = 0\n")).collect();
        let text = format!("[default.executors]\nuse = {all:?}\n{weights}");
        self.layers.resolve(Sources::text("grade's defaults", &text)?, &[])
    }

    fn resolve(
        &self,
        adapter: Option<&Path>,
        suggested: &[Suggestion],
        flags: &[Flag],
    ) -> Result<Config> {
        let suggest = |all: Sources, (key, value): &Suggestion| all.suggest(SUGGESTED, key, value);
        let ours = suggested.iter().try_fold(Sources::default(), suggest)?;
        let sources = match (&self.config, adapter) {
            (Some(file), _) => Sources::file(file)?,
            (None, Some(adapter)) => crate::inherited::with_adapter(ours, adapter)?,
            (None, None) => ours,
        };
        self.layers.resolve(sources, flags)
    }
}

impl Model {
    /// `--temperature` sets `temperature_key`.
    pub fn config(&self, temperature_key: &str, flags: &[Flag]) -> Result<Config> {
        self.suggesting(&[], temperature_key, flags)
    }

    pub fn suggesting(
        &self,
        suggested: &[Suggestion],
        temperature_key: &str,
        flags: &[Flag],
    ) -> Result<Config> {
        if let Some(name) = &self.model {
            let has = |file: &str| Path::new(name).join(file).is_file();
            let is_adapter = has("adapter_config.json") || has("adapter/adapter_config.json");
            ensure_input!(
                has("config.json") || !is_adapter,
                "--model: {name} holds an adapter, and no whole model. Name it with --adapter"
            );
        }
        let own = [
            ("--model", "model.name", given(&self.model)),
            ("--adapter", "model.adapter", given(&self.adapter.as_deref().map(Path::display))),
            ("--quant", "model.quant", given(&self.quant)),
            ("--device", "device", given(&self.device)),
            ("--temperature", temperature_key, given(&self.temperature)),
        ];
        let mut config =
            self.settings.resolve(self.adapter.as_deref(), suggested, &[&own, flags].concat())?;
        if let Some(adapter) = config.model.adapter.as_deref().map(Adapter::read).transpose()? {
            (config.model.lora.rank, config.model.lora.alpha) = (adapter.rank, adapter.alpha);
        }
        Ok(config)
    }
}
