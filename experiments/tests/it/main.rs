//! The `temper` command, as users run it.

mod ablate;
#[cfg(target_os = "linux")]
mod agents;
mod cases;
#[cfg(target_os = "linux")]
mod clean;
mod commands;
#[cfg(unix)]
mod completions;
#[cfg(all(feature = "gpu", target_os = "linux"))]
mod cuda;
mod datasets;
mod defaults;
mod distill;
mod evaluation;
mod export;
mod extending;
mod gguf;
mod hub;
mod languages;
#[cfg(target_os = "linux")]
mod learners;
mod manual;
#[cfg(target_os = "linux")]
mod mine;
mod plan;
mod proof;
#[cfg(target_os = "linux")]
mod python;
#[cfg(target_os = "linux")]
mod ray;
mod recovery;
#[cfg(target_os = "linux")]
mod reference;
mod refusals;
mod report;
#[cfg(unix)]
mod samplers;
mod score;
#[cfg(unix)]
mod serve;
#[cfg(unix)]
mod signals;
#[cfg(target_os = "linux")]
mod size;
mod stored;
mod teacher;
#[cfg(unix)]
mod tracking;
mod train;
#[cfg(feature = "gpu")]
mod wgpu;

use std::fs;
use std::path::PathBuf;
use std::process::{Command, Output};

use rlcore::Json;
use tempfile::TempDir;
use tokio::net::TcpSocket;

const TASKS: &str = r#"{"id":"sum","prompt":"Read two integers and print their sum.","cases":[{"input":"1 2\n","output":"3\n"},{"input":"2 2\n","output":"4\n"}]}
{"id":"add","prompt":"Write add(a, b).","language":"python","entry_point":"add","cases":[{"args":[1,2],"expected":3}]}
{"id":"neg","prompt":"Write neg(x).","language":"python","tests":"assert neg(1) == -1"}
{"id":"one","prompt":"Print 1.","cases":[{"input":"","output":"1"}]}
"#;

/// The tiny model writes no code, so the random reward gives it a gradient.
const CONFIG: &str = r#"
[default]
device = "cpu"
model = { name = "model", lora = { rank = 4 } }
tasks = { dataset = { path = "tasks.jsonl" } }
sampling = { group_size = 3, max_new_tokens = 12 }
rewards = { random = { weight = 1.0 } }
train = { steps = 4, lr = 1e-2, warmup_steps = 2, decay_steps = 4, save_every = 1 }

[twice.train]
epochs = 2
"#;

/// The Python that `scripts/clients.sh` provides.
const CLIENTS: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/clients/bin/python");

/// A working folder with `model`, `tasks.jsonl` and `tiny.toml`.
struct Project(TempDir);

/// A port of loopback that refuses connections until a server listens there. Meanwhile Linux gives it
/// to nobody who asks for a free one.
struct Port {
    number: u16,
    _holder: Option<TcpSocket>,
}

impl Project {
    fn new() -> Self {
        let project = Self(TempDir::new().unwrap());
        fs::rename(tests::copy_of(&tests::golden("qwen2/model")).keep(), project.path("model"))
            .unwrap();
        project.write("tasks.jsonl", TASKS);
        project.write("tiny.toml", CONFIG);
        project
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, text: &str) {
        fs::write(self.path(name), text).unwrap();
    }

    /// `arguments` are separated by spaces.
    fn command(&self, arguments: &str) -> Command {
        self.command_of(env!("CARGO_BIN_EXE_temper"), arguments)
    }

    fn command_of(&self, program: &str, arguments: &str) -> Command {
        let mut command = Command::new(program);
        command.args(arguments.split(' ')).current_dir(self.0.path());
        // No test may reach a teacher of the user's.
        for name in ["HF_MODEL", "OAI_BASE_URL", "OAI_API_KEY", "OAI_MODEL"] {
            command.env_remove(name);
        }
        command
    }

    /// The rows that a command prints when it succeeds.
    #[track_caller]
    fn run(&self, arguments: &str) -> Vec<Json> {
        let output = self.command(arguments).arg("--json").output().unwrap();
        succeeded(output.clone());
        findings(&output)
    }

    /// The message of a command that ends with this status.
    #[track_caller]
    fn fail(&self, status: i32, arguments: &str) -> String {
        let output = self.command(arguments).output().unwrap();
        let stderr = String::from_utf8(output.stderr).unwrap();
        assert_eq!(output.status.code(), Some(status), "{arguments}: {stderr}");
        let folder = format!("{}/", self.0.path().canonicalize().unwrap().display());
        // The log before it may name a status such as `compile_error`.
        let mut marks = stderr.match_indices("error: ");
        let (at, mark) = marks.find(|(at, _)| !stderr[..*at].ends_with('_')).unwrap();
        stderr[at + mark.len()..].trim_end().replace(&folder, "")
    }

    /// What a command that succeeds says on stderr.
    #[track_caller]
    fn said(&self, arguments: &str) -> String {
        let output = self.command(arguments).output().unwrap();
        succeeded(output.clone());
        String::from_utf8(output.stderr).unwrap()
    }

    /// The rows that a script in `tests/peers` prints, with the real Python packages.
    #[track_caller]
    fn peer(&self, script: &str, arguments: &str) -> Vec<Json> {
        let python = concat!(env!("CARGO_TARGET_TMPDIR"), "/peers/bin/python");
        let mut command = Command::new(python);
        command.arg("-I").arg(tests::golden("../peers").join(script)).args(arguments.split(' '));
        let output = command.current_dir(self.0.path()).output().unwrap();
        succeeded(output.clone());
        findings(&output)
    }

    fn json(&self, name: &str) -> Json {
        rlcore::text::read_json(&self.path(name)).unwrap()
    }

    fn adapter(&self, run: &str) -> Vec<u8> {
        fs::read(self.path(run).join("adapter/adapter_model.safetensors")).unwrap()
    }

    /// A log of a run, without what the clock decides.
    fn log(&self, run: &str, name: &str) -> Vec<Json> {
        let mut rows = tests::rows(&self.path(run).join(name));
        for row in &mut rows {
            for pointer in ["/seconds", "/verdict/seconds"] {
                row.pointer_mut(pointer).map(Json::take);
            }
        }
        rows
    }

    #[track_caller]
    fn assert_same_runs(&self, a: &str, b: &str) {
        assert!(self.adapter(a) == self.adapter(b), "the adapters of {a} and {b} differ");
        for log in ["metrics.jsonl", "rollouts.jsonl"] {
            assert!(self.log(a, log) == self.log(b, log), "{log} of {a} and {b} differ");
        }
    }

    fn listing(&self, folder: &str) -> Vec<String> {
        let entries = fs::read_dir(self.path(folder)).unwrap();
        let mut names: Vec<_> =
            entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }
}

impl Port {
    fn reserve() -> Self {
        let socket = TcpSocket::new_v4().unwrap();
        socket.set_reuseaddr(true).unwrap();
        socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
        let number = socket.local_addr().unwrap().port();
        // Elsewhere it would keep the server out too.
        Self { number, _holder: cfg!(target_os = "linux").then_some(socket) }
    }
}

/// The rows that a command printed, whatever its status.
fn findings(output: &Output) -> Vec<Json> {
    String::from_utf8_lossy(&output.stdout)
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

#[track_caller]
fn succeeded(output: Output) -> String {
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}
