//! Temper's whole command line, with this crate's plugins linked in.

mod algorithm;
mod language;
mod reward;
mod tasks;

fn main() -> std::process::ExitCode {
    experiments::temper(include_str!("../experiment.toml"))
}

#[test]
fn the_algorithm_passes_the_kit() -> anyhow::Result<()> {
    let config = rlcore::config::Sources::default().assign("algorithm.use=ranked")?.resolve()?;
    rltrain::kit::check(config.build::<dyn rltrain::Algorithm>()?.as_mut(), &config)
}
