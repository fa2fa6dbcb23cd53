//! The `temper` command. Each subcommand is a thin call into the crate that owns the job.

mod ablate;
mod clean;
mod completions;
mod doctor;
mod eval;
mod exec;
mod export;
mod generate;
mod grade;
mod mine;
mod new;
mod new_folder;
mod options;
mod plan;
mod planner_coder;
mod plugins;
mod report;
mod score;
mod serve;
mod submit;
mod task_defaults;
mod tasks;
mod trial;
mod worker;

use std::process::ExitCode;

use clap::error::{ContextKind, ContextValue};
use clap::{CommandFactory, Parser};

pub use self::completions::main_with;
pub use self::planner_coder::planner_coder;
use crate::TrainArgs;

/// Makes a code model better by reinforcement learning on execution feedback.
#[derive(Parser)]
#[command(name = "temper", version)]
enum Command {
    /// Train a model; with no arguments, run the quick start
    Train(TrainArgs),
    /// Train on a Ray cluster; follow or stop such a job
    Submit(submit::Args),
    /// Train with each of some profiles or values, with several seeds, and compare them on held-out tasks
    Ablate(ablate::Args),
    /// Write one HTML page about one run or many
    Report(report::Args),
    /// Write a run's PEFT adapter, or a merged model for transformers or llama.cpp
    Export(export::Args),
    /// Predict the memory that `train` would need, from config.json alone
    Plan(plan::Args),
    /// Measure pass@k on a task file
    Eval(eval::Args),
    /// Stream one completion
    Generate(generate::Args),
    /// Serve a model behind an OpenAI-compatible API
    Serve(serve::Args),
    /// Serve this machine's sandbox over HTTP, to clients with the token in TEMPER_WORKER_TOKEN
    Worker(worker::Args),
    /// Run repository or terminal tasks with their solution, with nothing, or with the model
    Trial(trial::Args),
    /// Give the log-probs of completions, through the trainer's forward pass
    Score(score::Args),
    /// Run one program in the sandbox
    Exec(exec::Args),
    /// Test and reward given completions, exactly as in training
    Grade(grade::Args),
    /// Check, synthesise, convert, split, push or pull tasks
    Tasks(tasks::Args),
    /// Turn a repository's history into proven Harbor tasks
    Mine(mine::Args),
    /// List the devices, sandbox guards and toolchains; with --gpu, check and time the GPU
    Doctor(doctor::Args),
    /// Remove what killed runs have left, and trim the caches
    Clean(clean::Args),
    /// List the linked plugins, with their keys and defaults
    Plugins(plugins::Args),
    /// Start a crate of your own, with an algorithm, a reward, a task source and a language
    New(new::Args),
    /// Print the script with which a shell completes this program's command line
    Completions(completions::Args),
}

/// Runs the whole `temper` command line, with whatever plugins the binary links. `built_in` is the
/// text of the config file that applies when none is named.
pub fn temper(built_in: &str) -> ExitCode {
    crate::process::main(|| {
        match Command::try_parse().unwrap_or_else(|error| advise(error).exit()) {
            Command::Train(args) => args.run(built_in, |trainer| trainer),
            Command::Submit(args) => args.run(built_in),
            Command::Ablate(args) => args.run(built_in),
            Command::Report(args) => args.run(),
            Command::Export(args) => args.run(),
            Command::Plan(args) => args.run(built_in),
            Command::Eval(args) => args.run(),
            Command::Generate(args) => args.run(),
            Command::Serve(args) => args.run(),
            Command::Worker(args) => args.run(),
            Command::Trial(args) => args.run(),
            Command::Score(args) => args.run(),
            Command::Exec(args) => args.run(),
            Command::Grade(args) => args.run(),
            Command::Tasks(args) => args.run(),
            Command::Mine(args) => args.run(),
            Command::Doctor(args) => args.run(),
            Command::Clean(args) => args.run(),
            Command::Plugins(args) => args.run(),
            Command::New(args) => args.run(),
            Command::Completions(args) => args.run(Command::command()),
        }
    })
}

/// Most commands take `--config FILE`. For the others, clap's own tip is to pass the flag as a value.
fn advise(mut error: clap::Error) -> clap::Error {
    let command = std::env::args_os().nth(1).unwrap_or_default();
    let takes_file = ["train", "submit", "ablate", "plan"].iter().any(|name| command == *name);
    let flag = ContextValue::String("--config".into());
    if takes_file && error.get(ContextKind::InvalidArg) == Some(&flag) {
        let tip = "name the config file alone, without '--config'";
        error.insert(ContextKind::Suggested, ContextValue::StyledStrs(vec![tip.into()]));
    }
    error
}
