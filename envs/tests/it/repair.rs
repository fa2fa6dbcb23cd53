//! What the `repair` env has graded.

use std::sync::atomic::Ordering;

use rlcore::Status;

use crate::fakes::{ADD, COUNTED, roll_out, task};

#[tokio::test]
async fn the_hidden_tests_run_once_for_a_reply() {
    let settings = ["env.use=repair", "env.repair.public_cases=0"];
    let trace = roll_out(&settings, &task(ADD), "def add(a, b): counted").await;
    assert_eq!(trace.verdict.unwrap().status, Status::WrongAnswer);
    assert_eq!(COUNTED.load(Ordering::Relaxed), 1);
}
