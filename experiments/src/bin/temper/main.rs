//! The `temper` command. Each subcommand is a thin call into the crate that owns the job.

mod doctor;
mod eval;
mod exec;
mod generate;
mod grade;
mod options;
mod plan;
mod score;
mod tasks;

use std::process::ExitCode;

use clap::Parser;
use experiments::TrainArgs;

const QUICK_START: &str = include_str!("../../../profiles/quickstart.toml");

/// Makes a code model better by reinforcement learning on execution feedback.
#[derive(Parser)]
#[command(name = "temper", version)]
enum Command {
    /// Train a model; with no arguments, run the quick start
    Train(TrainArgs),
    /// Predict the memory that `train` would need, from config.json alone
    Plan(plan::Args),
    /// Measure pass@k on a task file
    Eval(eval::Args),
    /// Stream one reply
    Generate(generate::Args),
    /// Give the log-probs of completions, through the trainer's forward pass
    Score(score::Args),
    /// Run one program in the sandbox
    Exec(exec::Args),
    /// Test and reward given completions, exactly as in training
    Grade(grade::Args),
    /// Check, synthesise, convert or split tasks
    Tasks(tasks::Args),
    /// List the devices, sandbox guards and toolchains; with --gpu, check and time the card
    Doctor(doctor::Args),
}

fn main() -> ExitCode {
    experiments::main(|| match Command::parse() {
        Command::Train(args) => args.run(QUICK_START, |trainer| trainer),
        Command::Plan(args) => args.run(QUICK_START),
        Command::Eval(args) => args.run(),
        Command::Generate(args) => args.run(),
        Command::Score(args) => args.run(),
        Command::Exec(args) => args.run(),
        Command::Grade(args) => args.run(),
        Command::Tasks(args) => args.run(),
        Command::Doctor(args) => args.run(),
    })
}
