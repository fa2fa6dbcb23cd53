//! `tasks.use = "mix"`: several sources, blended by weight.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context as _, Result};
use async_trait::async_trait;
use rlcore::{
    Context, Group, Json, OpenContext, Plugin, Seed, Stateful, Task, TaskSource, bad_input,
    ensure_input, registry,
};
use serde::{Deserialize, Serialize};

/// The parts by name.
#[derive(Serialize, Deserialize)]
struct MixConfig(BTreeMap<String, PartConfig>);

/// Laid out as the `tasks` table is.
#[derive(Serialize, Deserialize)]
struct PartConfig {
    /// How often this part is drawn, relative to the others; 1 by default.
    #[serde(default = "one")]
    weight: f64,
    /// The part's task source, whose table stands beside this key. It may be left out if there is
    /// only one table.
    #[serde(default, rename = "use")]
    source: String,
    #[serde(flatten)]
    tables: serde_json::Map<String, Json>,
}

struct Mix(Vec<Part>);

struct Part {
    name: String,
    weight: f64,
    is_dry: bool,
    source: Box<dyn TaskSource>,
}

rlcore::register!(dyn TaskSource, "mix", MixConfig);

fn one() -> f64 {
    1.0
}

impl Plugin<dyn TaskSource> for MixConfig {
    fn check(&mut self) -> Result<()> {
        self.0.iter_mut().try_for_each(|(name, part)| part.check(name))?;
        ensure_input!(
            self.0.values().any(|part| part.weight > 0.0),
            "no part has a weight above 0. Add one, as in `tasks.mix.mine.dataset.path`"
        );
        Ok(())
    }

    fn build(self, cx: &Context) -> Result<Box<dyn TaskSource>> {
        let build = |(name, part): (String, PartConfig)| {
            let settings = part.tables.get(&part.source).cloned().unwrap_or_default();
            let source =
                cx.config.build_named(&part.source, settings).with_context(|| about(&name))?;
            Ok(Part { name, weight: part.weight, is_dry: false, source })
        };
        let used = self.0.into_iter().filter(|(_, part)| part.weight > 0.0);
        Ok(Box::new(Mix(used.map(build).collect::<Result<_>>()?)))
    }
}

impl PartConfig {
    fn check(&mut self, name: &str) -> Result<()> {
        // It becomes a folder, and the start of ids.
        ensure_input!(
            !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c)),
            "a part is named {name:?}. Use letters, digits, `-` and `_`"
        );
        ensure_input!(
            (0.0..=1e9).contains(&self.weight),
            "`{name}.weight` is {:?}, but must be from 0 to 1e9",
            self.weight
        );
        let sources = registry::names("tasks");
        if let Some(key) = self.tables.keys().find(|key| !sources.contains(&key.as_str())) {
            let valid = sources.iter().chain(&["use", "weight"]);
            return Err(bad_input!("`{name}.{key}`: {}", rlcore::unknown_name("key", key, valid)));
        }
        if self.source.is_empty() {
            let only = self.tables.keys().next().filter(|_| self.tables.len() == 1);
            let advice = || bad_input!("`{name}.use` is missing. Name a source, such as `dataset`");
            self.source = only.ok_or_else(advice)?.clone();
        }
        let given = self.tables.get(&self.source).cloned().unwrap_or_else(|| serde_json::json!({}));
        let path = format!("{name}.{}", self.source);
        let settings = registry::parse::<dyn TaskSource>(&self.source, &path, &given)?;
        self.tables.insert(self.source.clone(), settings);
        Ok(())
    }
}

#[async_trait]
impl TaskSource for Mix {
    async fn next(&mut self, seed: Seed) -> Result<Option<Task>> {
        // A dry part is drawn and passed over, as it is after a resume that has yet to find it dry.
        let mut weights = Vec::from_iter(self.0.iter().map(|part| part.weight));
        for round in 0.. {
            let Some(index) = seed.child("part", round).choose(&weights) else { break };
            let part = &mut self.0[index];
            if !part.is_dry {
                let task = part.source.next(seed.child("within", 0)).await;
                if let Some(task) = task.with_context(|| about(&part.name))? {
                    return Ok(Some(part.own(task)));
                }
                tracing::info!("{} has run dry", about(&part.name));
            }
            part.is_dry = true;
            weights[index] = 0.0;
        }
        Ok(None)
    }

    fn wants_device(&self) -> bool {
        self.0.iter().any(|part| part.source.wants_device())
    }

    fn known(&self) -> Box<dyn Iterator<Item = Result<Task>> + Send + '_> {
        Box::new(self.0.iter().flat_map(|part| part.source.known().map(|task| Ok(part.own(task?)))))
    }

    fn observe(&mut self, group: &Group) {
        let Some((name, id)) = group.task.id.split_once('/') else { return };
        for part in &mut self.0 {
            if part.name != name {
                part.source.observe_other(group);
                continue;
            }
            let mut group = group.clone();
            group.task.id = id.into();
            part.source.observe(&group);
        }
    }

    fn observe_other(&mut self, group: &Group) {
        self.0.iter_mut().for_each(|part| part.source.observe_other(group));
    }

    async fn open(&mut self, cx: &OpenContext<'_>) -> Result<()> {
        for Part { name, source, .. } in &mut self.0 {
            source.open(cx).await.with_context(|| about(name))?;
        }
        Ok(())
    }

    async fn start(&mut self, folder: &Path) -> Result<()> {
        for Part { name, source, .. } in &mut self.0 {
            source.start(&folder.join("mix").join(&name)).await.with_context(|| about(name))?;
        }
        Ok(())
    }

    fn metrics(&self) -> Json {
        self.0.iter().map(|part| (&part.name, part.source.metrics())).collect()
    }
}

impl Stateful for Mix {
    fn save(&self) -> Result<Json> {
        self.0.iter().map(|part| Ok((&part.name, part.source.save()?))).collect()
    }

    fn restore(&mut self, mut state: Json) -> Result<()> {
        self.0.iter_mut().try_for_each(|Part { name, source, .. }| {
            let state = state.get_mut(name.as_str()).map(Json::take).unwrap_or_default();
            source.restore(state).with_context(|| about(name))
        })
    }
}

impl Part {
    /// Ids are unique only within a source.
    fn own(&self, mut task: Task) -> Task {
        task.id = format!("{}/{}", self.name, task.id);
        task
    }
}

fn about(part: &str) -> String {
    format!("`tasks.mix.{part}`")
}
