//! The typed rows against logs that an earlier release wrote.

use rlcore::Json;
use rlcore::run::{self, EvalRow, MetricsRow, RolloutRow};
use serde_json::json;

fn lines(log: &str) -> Vec<String> {
    let path = format!("{}/../tests/stored/v1/run/{log}", env!("CARGO_MANIFEST_DIR"));
    std::fs::read_to_string(path).unwrap().lines().map(String::from).collect()
}

#[test]
fn stored_rows_are_written_back_byte_for_byte() {
    for line in lines(run::METRICS) {
        assert_eq!(json!(serde_json::from_str::<MetricsRow>(&line).unwrap()).to_string(), line);
    }
    for line in lines(run::ROLLOUTS) {
        assert_eq!(json!(serde_json::from_str::<RolloutRow>(&line).unwrap()).to_string(), line);
    }
}

#[test]
fn a_stored_evaluation_keeps_its_keys_and_is_scored_by_pass_at_1() {
    for line in lines(run::EVALS) {
        let stored: Json = line.parse().unwrap();
        let row: EvalRow = serde_json::from_str(&line).unwrap();
        assert_eq!(row.score(), stored["pass@1"].as_f64());
        for (key, value) in stored.as_object().unwrap() {
            assert_eq!(json!(row)[key], *value, "{key}");
        }
    }
}

#[test]
fn the_row_of_a_fault_has_null_results_and_no_trace() {
    let row = json!(RolloutRow { fault: Some("down".into()), ..RolloutRow::default() }).to_string();
    assert!(row.ends_with(r#""reward":null,"advantage":null,"verdict":null,"fault":"down"}"#));
    assert!(serde_json::from_str::<RolloutRow>(&row).unwrap().first_trace.is_none());
}
