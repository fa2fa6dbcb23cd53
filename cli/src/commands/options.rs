//! The flags and the output that several subcommands have in common.

use std::io::IsTerminal;
use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Args;
use rlcore::config::Sources;
use rlcore::{Adapter, Config, ensure_input, registry};

use crate::ConfigArgs;
pub(crate) use crate::flags::Flag;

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

/// The value of a flag, for a [`Flag`].
pub fn given(value: &Option<impl ToString>) -> Option<String> {
    value.as_ref().map(ToString::to_string)
}

impl Settings {
    pub fn config(&self, flags: &[Flag]) -> Result<Config> {
        self.resolve(None, &[], flags)
    }

    pub fn suggesting(&self, suggested: &[Suggestion]) -> Result<Config> {
        self.resolve(None, suggested, &[])
    }

    /// For answers that are given: without a config file, every language is enabled. With no weight,
    /// a toolchain is looked for only when an answer needs it.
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

    /// Whether the user has set `key`, in a config file, a variable or a flag. What comes with an
    /// adapter does not count.
    pub fn states(&self, config: &Config, key: &str) -> bool {
        let source = config.source(key);
        let adapter = self.adapter.as_deref().filter(|_| self.settings.config.is_none());
        let stored = adapter.and_then(crate::inherited::stored_config);
        let is_inherited = stored.is_some_and(|path| source.starts_with(&*path.to_string_lossy()));
        !config.is_default(key) && source != SUGGESTED && !is_inherited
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
            (
                "--adapter",
                "model.adapter",
                self.adapter.as_ref().map(|path| path.display().to_string()),
            ),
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

/// Text from a model or its program stays text: it must not drive a terminal.
pub fn for_stdout(text: &str) -> String {
    match std::io::stdout().is_terminal() {
        true => text.replace(|c: char| c.is_control() && !"\n\t".contains(c), "\u{fffd}"),
        false => text.into(),
    }
}
