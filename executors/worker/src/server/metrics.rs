//! What a worker has done and is doing, in Prometheus's text format.

use std::collections::BTreeMap;
use std::sync::Mutex;

use super::admission::AdmissionQueue;
use super::lock;

/// Each series by its labels, under its name.
type Families = BTreeMap<&'static str, BTreeMap<String, f64>>;

/// No label comes from a request, so the number of series is bounded.
#[derive(Default)]
pub(super) struct Counters(Mutex<Families>);

impl Counters {
    pub fn add(&self, name: &'static str, labels: String, amount: f64) {
        *lock(&self.0).entry(name).or_default().entry(labels).or_default() += amount;
    }

    /// The counters, and the state of each named queue.
    pub fn render(&self, queues: [(&str, &AdmissionQueue); 3], workspaces: usize) -> String {
        let mut families = lock(&self.0).clone();
        let mut set = |name, labels: &str, value: usize| {
            families.entry(name).or_default().insert(labels.into(), value as f64);
        };
        for (name, queue) in queues {
            let labels = format!("queue=\"{name}\"");
            set("capacity", &labels, queue.capacity);
            set("running", &labels, queue.running());
            set("waiting", &labels, queue.waiting());
        }
        set("workspaces", "", workspaces);
        if let Some(bytes) = resident_bytes() {
            set("resident_bytes", "", bytes);
        }
        let mut text = String::new();
        for (name, series) in families {
            let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
            text += &format!("# TYPE temper_worker_{name} {kind}\n");
            for (labels, value) in series {
                let labels = if labels.is_empty() { labels } else { format!("{{{labels}}}") };
                text += &format!("temper_worker_{name}{labels} {value}\n");
            }
        }
        text
    }
}

/// Of the worker itself, where the system is Linux.
fn resident_bytes() -> Option<usize> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let kib = status.lines().find_map(|line| line.strip_prefix("VmRSS:"))?;
    Some(kib.split_whitespace().next()?.parse::<usize>().ok()? << 10)
}
