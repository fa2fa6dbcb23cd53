//! `temper plugins`.

use anyhow::Result;
use rlcore::{Json, bad_input, registry, unknown_name};
use serde_json::json;

use crate::print;

#[derive(clap::Args)]
pub struct Args {
    /// Only those of this config table, such as algorithm
    table: Option<String>,
    /// Print {table, name, defaults} for each
    #[arg(long)]
    json: bool,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let mut tables = registry::tables();
        if let Some(wanted) = &self.table {
            let found = tables.iter().find(|table| table.eq_ignore_ascii_case(wanted));
            let unknown = || bad_input!("{}", unknown_name("table", wanted, &tables));
            tables = vec![found.ok_or_else(unknown)?];
        }
        for table in tables {
            for name in registry::names(table) {
                let defaults = registry::defaults(table, name);
                print(match (self.json, defaults) {
                    (true, Ok(defaults)) => {
                        format!(
                            "{}\n",
                            json!({ "table": table, "name": name, "defaults": defaults })
                        )
                    }
                    (true, Err(error)) => {
                        format!(
                            "{}\n",
                            json!({ "table": table, "name": name, "error": error.to_string() })
                        )
                    }
                    (false, Ok(defaults)) => format!("[{table}.{name}]\n{}\n", keys("", &defaults)),
                    (false, Err(error)) => format!("[{table}.{name}]\n# {error}\n\n"),
                })?;
            }
        }
        Ok(())
    }
}

/// A line for each key, as a config file has it.
fn keys(prefix: &str, table: &Json) -> String {
    let line = |(key, value): (&String, &Json)| match value {
        Json::Object(inner) if !inner.is_empty() => keys(&format!("{prefix}{key}."), value),
        Json::Null => format!("# {prefix}{key} is unset\n"),
        _ => format!("{prefix}{key} = {value}\n"),
    };
    table.as_object().into_iter().flatten().map(line).collect()
}
