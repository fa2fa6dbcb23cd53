//! `temper plugins`.

use anyhow::Result;
use rlcore::{Json, bad_input, registry, unknown_name};
use serde_json::json;

use crate::output::print_result;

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
                let (key, value, text) = match registry::defaults(table, name) {
                    Ok(defaults) => ("defaults", defaults.clone(), keys("", &defaults)),
                    Err(error) => ("error", error.to_string().into(), format!("# {error}\n")),
                };
                let row = json!({ "table": table, "name": name, key: value });
                print_result(self.json, row, format!("[{table}.{name}]\n{text}"))?;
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
