//! The CUDA path, on the emulator.

mod assembly;
mod driver;
mod step;
mod values;

use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use rlcore::Json;

use crate::{Project, findings, succeeded};

impl Project {
    /// The same command on the emulator, which leaves its report in the project. No kernel is cached
    /// from any other.
    pub(crate) fn emulated(&self, command: &Command) -> Command {
        let mut emulated = Command::new(tests::script("emulate.sh"));
        emulated.arg(command.get_program()).args(command.get_args()).current_dir(self.path(""));
        for (name, value) in command.get_envs() {
            match value {
                Some(value) => emulated.env(name, value),
                None => emulated.env_remove(name),
            };
        }
        emulated.env("XDG_CACHE_HOME", self.path("cache"));
        emulated.env("EMULATOR_REPORT", self.path("report.json"));
        emulated
    }

    /// `temper` with these arguments and variables, on the emulator.
    fn emulate(&self, arguments: &str, variables: &[(&str, &str)]) -> Output {
        self.emulated(self.command(arguments).envs(variables.iter().copied())).output().unwrap()
    }

    /// The doctor's kernel checks whose name holds `case`.
    fn check_kernels(&self, case: &str, variables: &[(&str, &str)]) -> Output {
        let mut doctor = self.command("doctor --gpu --device cuda --json --only kernels --case");
        self.emulated(doctor.arg(case).envs(variables.iter().copied())).output().unwrap()
    }

    /// The last run's figures for each kernel whose name starts so.
    fn kernels(&self, start: &str) -> Vec<Json> {
        let report = self.json("report.json");
        let kernels = report["kernels"].as_object().unwrap().iter();
        kernels.filter(|(name, _)| name.starts_with(start)).map(|(_, row)| row.clone()).collect()
    }
}

/// The rows of a command that succeeds.
#[track_caller]
fn rows(output: Output) -> Vec<Json> {
    let rows = findings(&output);
    assert!(rows.iter().all(|row| row["status"] != "failed"), "{rows:#?}");
    succeeded(output);
    rows
}

/// `--set` before each of these settings.
fn set(settings: &str) -> String {
    Vec::from_iter(settings.split_whitespace().map(|setting| format!("--set {setting}"))).join(" ")
}

/// NVIDIA's packages, as `scripts/test.sh` installs them.
fn installed(name: &str) -> PathBuf {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("cuda-{name}"));
    assert!(folder.is_dir(), "run scripts/test.sh, which installs {}", folder.display());
    folder
}

/// Fails unless each kernel in our source is among these, which have a suffix.
#[track_caller]
fn assert_has_every_kernel(names: &[String]) {
    let mut folders = vec![Path::new(env!("CARGO_MANIFEST_DIR")).join("../models/kernels/gpu/src")];
    let mut count = 0;
    while let Some(folder) = folders.pop() {
        for path in folder.read_dir().unwrap().map(|entry| entry.unwrap().path()) {
            if path.is_dir() {
                folders.push(path);
                continue;
            }
            for rest in std::fs::read_to_string(path).unwrap().split("#[cube(launch)]").skip(1) {
                let kernel = rest.split_once("fn ").unwrap().1.split(['<', '(']).next().unwrap();
                assert!(names.iter().any(|name| name.starts_with(kernel)), "{kernel} is missing");
                count += 1;
            }
        }
    }
    assert!(count > 20, "only {count} kernels were found");
}
