//! `tasks.use = "arithmetic"`: tasks without end, each made from its seed.

use anyhow::{Result, ensure};
use rlcore::{Context, Json, Plugin, Seed, Stateful, Task, TaskSource};
use serde_json::json;

#[derive(serde::Serialize, serde::Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Arithmetic {
    language: String,
}

rlcore::register!(dyn TaskSource, "arithmetic", Arithmetic);

impl Default for Arithmetic {
    fn default() -> Self {
        Self { language: "python".into() }
    }
}

impl Plugin<dyn TaskSource> for Arithmetic {
    fn check(&mut self) -> Result<()> {
        let language = self.language.as_str();
        ensure!(["python", "sh"].contains(&language), "`language` must be python or sh");
        Ok(())
    }

    fn build(self, _: &Context) -> Result<Box<dyn TaskSource>> {
        Ok(Box::new(self))
    }
}

#[async_trait::async_trait]
impl TaskSource for Arithmetic {
    /// Every random choice comes from `seed`, so that a run repeats.
    async fn next(&mut self, seed: Seed) -> Result<Option<Task>> {
        let factor = 2 + seed.child("factor", 0).0 % 18;
        let mut row = json!({ "id": format!("times-{factor}"), "language": self.language });
        let inputs = [1, 7, 40];
        if self.language == "sh" {
            let ask =
                format!("Write a sh script that reads a number and prints it times {factor}.");
            let case =
                |x| json!({ "input": format!("{x}\n"), "output": format!("{}", x * factor) });
            (row["prompt"], row["cases"]) = (json!(ask), json!(inputs.map(case)));
            row["solution"] = json!(format!("read x\necho $((x * {factor}))"));
        } else {
            let ask = format!("Write a Python function `scale(x)` that returns x times {factor}.");
            let case = |x| json!({ "args": [x], "expected": x * factor });
            (row["prompt"], row["cases"]) = (json!(ask), json!(inputs.map(case)));
            row["entry_point"] = json!("scale");
            row["solution"] = json!(format!("def scale(x):\n    return x * {factor}"));
        }
        envs::task(&row).map(Some)
    }
}

/// A source that remembers anything saves it here, and a resume hands it back.
impl Stateful for Arithmetic {
    fn save(&self) -> Result<Json> {
        Ok(Json::Null)
    }

    fn restore(&mut self, _: Json) -> Result<()> {
        Ok(())
    }
}
