//! OpenCodeInstruct: an instruction, a model's reply, and assertions that a model wrote for it.

use anyhow::{Result, ensure};

use super::{
    NO_TESTS, Problem, digest, first_id, mbpp, optional, python_asserts, required, unfenced,
};
use crate::data::fields::{Fields, NO_STATEMENT, Unusable};
use crate::data::spec::CodeSpec;

const KEYS: &[&str] = &["id", "input", "output", "unit_tests", "tests_execution_status"];

pub(super) fn read(row: Fields) -> Result<Problem> {
    let mut row = row.with_keys(KEYS)?;
    let statement = required(&mut row, "input")?;
    ensure!(!statement.trim().is_empty(), NO_STATEMENT);
    let mut list = |key| row.nested::<Vec<String>>(key, "a list of strings");
    let asserts = list("unit_tests")?.unwrap_or_default();
    let outcomes = list("tests_execution_status")?.unwrap_or_default();
    let asserts = Vec::from_iter(asserts.iter().map(|assertion| assertion.trim()));
    ensure!(!asserts.concat().is_empty(), NO_TESTS);
    // Either the test or the solution is wrong, and nothing says which.
    ensure!(outcomes.iter().all(|it| it == "pass"), Unusable("whose solution fails their tests"));
    let solution = unfenced(&optional(&mut row, "output")?);
    let prompt = mbpp::naming_the_function(&statement, asserts[0], solution.as_deref());
    let id = first_id(&mut row, &["id"])?;
    let spec = CodeSpec {
        solution,
        extra: row.only(&["domain", "generation_algorithm"]),
        ..python_asserts("opencodeinstruct", asserts.join("\n"))
    };
    // The id is a hash, which is not promised to be unique.
    let id = id.unwrap_or_else(|| digest("opencodeinstruct", &statement));
    Ok(Problem::derived(id, prompt, spec))
}
