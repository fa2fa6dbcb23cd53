//! What the benchmarks make of their rounds. In a folder, so that Cargo takes it for no benchmark.

pub(crate) fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}
