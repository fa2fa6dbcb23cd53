//! The tables `model.ray`, `sampler.ray` and `sandbox.ray`.
//!
//! They are registered as plugins so that any profile may hold them, but no `use` chooses them:
//! `temper train` passes over them, and the same profile runs on one machine.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use rlcore::registry::Kind;
use rlcore::{Config, Context, Plugin, bad_input};
use serde::{Deserialize, Serialize};

/// The tables that have a `ray` in them.
pub(crate) const TABLES: [&str; 3] = ["model", "sampler", "sandbox"];
const MAX_COUNT: usize = 1 << 12;

/// The three tables, from a config that has chosen them.
pub(crate) struct Placement {
    pub learners: Learners,
    pub samplers: Samplers,
    pub workers: Workers,
}

/// What each process of a role reserves, and how often Ray restarts it.
pub(crate) struct Needs<'a> {
    /// The CPUs that Ray reserves for each process. It limits nothing, so give a worker a node's
    /// worth.
    pub cpus: f64,
    /// The GPUs of each process. If unset, one, or none with `device = "cpu"`.
    pub gpus: Option<f64>,
    /// Further Ray resources, as in `{ "accelerator_type:H100" = 0.001 }`.
    pub resources: &'a BTreeMap<String, f64>,
    /// How often Ray restarts each process before the job fails; -1 is no limit.
    pub restarts: i64,
}

/// Declares a table with the keys of [`Needs`], and others. Under `#[serde(flatten)]` the text of a
/// `--set` would not be read as a number.
macro_rules! table {
    ($name:ident in $table:literal, gpus = $gpus:expr, $($key:ident: $type:ty = $default:expr),*) => {
        #[derive(Serialize, Deserialize)]
        #[serde(default, deny_unknown_fields)]
        pub(crate) struct $name {
            $(pub $key: $type,)*
            cpus: f64,
            gpus: Option<f64>,
            resources: BTreeMap<String, f64>,
            restarts: i64,
        }

        impl Default for $name {
            fn default() -> Self {
                let resources = BTreeMap::new();
                Self { $($key: $default,)* cpus: 1.0, gpus: $gpus, resources, restarts: 10 }
            }
        }

        impl $name {
            pub fn needs(&self) -> Needs<'_> {
                let Self { cpus, gpus, restarts, ref resources, .. } = *self;
                Needs { cpus, gpus, resources, restarts }
            }
        }

        impl Kind for $name {
            const TABLE: &'static str = $table;
        }

        impl Plugin<$name> for $name {
            fn check(&mut self) -> Result<()> {
                self.needs().check()?;
                self.check_own()
            }

            fn build(self, _: &Context) -> Result<Box<Self>> {
                Err(chosen($table))
            }
        }

        rlcore::register!($name, "ray", $name);
    };
}

table!(Learners in "model", gpus = None,);
table!(
    Samplers in "sampler", gpus = None,
    // How many Ray starts. With 0, the learners sample or run code as they would without Ray.
    count: usize = 0,
    // The API that the servers speak: `vllm` or `sglang`.
    protocol: Protocol = Protocol::Vllm,
    // Starts a server, in place of `temper serve`. No shell reads it. `{host}`, `{port}`,
    // `{address}`, `{model}` and `{adapters}` are filled in.
    command: Vec<String> = Vec::new()
);
table!(Workers in "sandbox", gpus = Some(0.0), count: usize = 0);

/// The sampler plugin that talks to the placed servers.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Protocol {
    Vllm,
    Sglang,
}

/// The error for a config in which `TABLE.use` is `ray`.
pub(crate) fn chosen(table: &str) -> anyhow::Error {
    bad_input!(
        "`{table}.use` is `ray`, which only says what `temper submit` places. Keep the table \
         `{table}.ray`, and leave `{table}.use` as on one machine"
    )
}

impl Placement {
    pub fn read(config: &Config) -> Result<Self> {
        let [learners, samplers, workers] =
            TABLES.map(|table| config.plugin(table, "ray").cloned().unwrap_or_default());
        Ok(Self {
            learners: serde_json::from_value(learners)?,
            samplers: serde_json::from_value(samplers)?,
            workers: serde_json::from_value(workers)?,
        })
    }
}

impl Protocol {
    pub fn name(self) -> &'static str {
        match self {
            Self::Vllm => "vllm",
            Self::Sglang => "sglang",
        }
    }
}

impl Needs<'_> {
    fn check(&self) -> Result<()> {
        let own = [("cpus".to_owned(), self.cpus), ("gpus".to_owned(), self.gpus.unwrap_or(0.0))];
        let named = self.resources.iter().map(|(name, n)| (format!("resources.{name}"), *n));
        for (key, amount) in own.into_iter().chain(named) {
            // Ray counts in ten-thousandths.
            ensure!(
                amount == 0.0 || (1e-4..=1e6).contains(&amount),
                "`{key}` is {amount}, but must be 0, or from 0.0001 to 1000000"
            );
        }
        let gpus = self.gpus.unwrap_or(0.0);
        ensure!(gpus <= 1.0 || gpus.fract() == 0.0, "`gpus` is {gpus}, but above 1 must be whole");
        for (name, key) in [("CPU", "cpus"), ("GPU", "gpus")] {
            ensure!(!self.resources.contains_key(name), "`resources` has `{name}`. Set `{key}`");
        }
        let restarts = self.restarts;
        ensure!(restarts >= -1, "`restarts` is {restarts}, but must be 0 or more, or -1 for any");
        Ok(())
    }
}

impl Learners {
    fn check_own(&self) -> Result<()> {
        Ok(())
    }
}

impl Samplers {
    fn check_own(&self) -> Result<()> {
        let has_port = |word: &String| word.contains("{port}") || word.contains("{address}");
        ensure!(
            !self.command.is_empty() || self.protocol == Protocol::Vllm,
            "`command` is empty, and `temper serve` speaks only the protocol `vllm`. Give the \
             server's command"
        );
        ensure!(
            self.command.is_empty() || self.command.iter().any(has_port),
            "`command` has no {{port}}, so the server would not be found. Add \"--host\", \
             \"{{host}}\", \"--port\", \"{{port}}\""
        );
        check_count(self.count)
    }
}

impl Workers {
    fn check_own(&self) -> Result<()> {
        check_count(self.count)
    }
}

fn check_count(count: usize) -> Result<()> {
    ensure!(count <= MAX_COUNT, "`count` is {count}, but must be from 0 to {MAX_COUNT}");
    Ok(())
}
