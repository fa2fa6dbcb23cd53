//! The numbers of a log's row, under the names by which charts show them.

use rlcore::Json;

pub(crate) struct Scalars {
    pub step: u64,
    /// Each under a path such as `train/rewards/pass`.
    pub values: Vec<(String, f64)>,
}

impl Scalars {
    pub fn of(section: &str, row: &Json) -> Self {
        let mut scalars = Self { step: row["step"].as_u64().unwrap_or(0), values: Vec::new() };
        let keys = row.as_object().into_iter().flatten();
        for (key, value) in keys.filter(|(key, _)| !["step", "version"].contains(&key.as_str())) {
            scalars.add(&format!("{section}/{key}"), value);
        }
        scalars
    }

    fn add(&mut self, name: &str, value: &Json) {
        self.values.extend(value.as_f64().map(|number| (name.into(), number)));
        for (key, inner) in value.as_object().into_iter().flatten() {
            self.add(&format!("{name}/{key}"), inner);
        }
    }
}
