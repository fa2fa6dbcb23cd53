//! `temper submit`, with a real Ray cluster of two nodes.

use std::io::{BufRead, BufReader, ErrorKind};
use std::net::TcpListener;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::process::{Child, Command, Output, Stdio};
use std::time::{Duration, Instant};
use std::{fs, thread};

use rlcore::Json;
use tempfile::TempDir;

use crate::{CONFIG, Project, findings, succeeded};

const TEMPER: &str = env!("CARGO_BIN_EXE_temper");
const PYTHON: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/ray/bin/python");
const TOKEN: &str = "the-token-of-this-cluster";
const STEPS: usize = 24;
/// Only a hang takes this long.
const HANG: Duration = Duration::from_secs(400);

/// Every request of the learner's crosses to the other node.
const PROFILES: &str = r#"
[cluster]
model.ray = { resources = { first = 1 } }
sampler.ray = { count = 1, resources = { second = 1 } }
sandbox.ray = { count = 2, resources = { second = 1 } }

[own_command.sampler.ray]
command = [TEMPER, "serve", "--model", "{model}", "--device", "cpu", "--listen", "{host}:{port}",
    "--adapters", "{adapters}"]
"#;

/// In place of `temper train`: the second learner fails once the first has spoken.
const FAILING_LEARNER: &str = r#"#!/bin/sh
echo "$RANK of $WORLD_SIZE, card $CUDA_VISIBLE_DEVICES, at $MASTER_ADDR:$MASTER_PORT" >&2
if [ "$RANK" = 0 ]; then touch spoken; exec sleep 300; fi
until rm spoken 2>/dev/null; do sleep 0.1; done
exit 1
"#;

/// It ends when its stdin closes, and so also when the test is killed.
struct Cluster {
    nodes: Child,
    address: String,
    _folder: TempDir,
}

/// A process that an actor of the cluster has started.
#[derive(Debug, PartialEq)]
struct Placed {
    pid: u32,
    actor: u32,
    arguments: Vec<String>,
}

#[test]
#[ignore = "needs scripts/ray.sh"]
fn a_cluster_repeats_the_local_run_whatever_is_killed() {
    let project = project();
    let (cluster, local) = thread::scope(|scope| {
        let train = format!("train tiny.toml --profile cluster --steps {STEPS} --out local");
        let project = &project;
        let local = scope.spawn(move || project.run(&train));
        (Cluster::start(), local.join().unwrap())
    });
    let rollouts = project.log("local", "rollouts.jsonl");
    assert!(rollouts.iter().all(|row| row["verdict"].is_object() && row["fault"].is_null()));

    an_undisturbed_run_is_the_local_one(&project, &cluster, &local);
    a_worker_a_sampler_and_the_learner_are_killed(&project, &cluster);
    a_stop_saves_the_run_and_leaves_no_process(&project, &cluster);
    learners_restart_together_up_to_their_limit(&project, &cluster);
    bad_input_is_not_retried(&project, &cluster);
}

fn an_undisturbed_run_is_the_local_one(project: &Project, cluster: &Cluster, local: &[Json]) {
    project.write(".env", "OAI_API_KEY=secret");
    project.write("model/.env", "HF_TOKEN=secret");
    let flags = format!("--profile cluster --steps {STEPS} --json");
    let output = cluster.submit(project, "calm", &flags);
    succeeded(output.clone());
    project.assert_same_runs("local", "calm");
    let rewards = |rows: &[Json]| Vec::from_iter(rows.iter().map(|row| row["reward"].as_f64()));
    assert_eq!((rewards(&findings(&output)), local.len()), (rewards(local), STEPS));

    let stored = fs::read_to_string(project.path("calm/config.toml")).unwrap();
    let stored: Json = toml::from_str(&stored).unwrap();
    assert_eq!(stored["default"]["sampler"]["use"], "vllm");
    assert_eq!(stored["default"]["sandbox"]["use"], "remote");
    assert_eq!(stored["default"]["model"]["name"], folder(project, "calm.ray/files/model"));
    assert_eq!(project.listing("calm.ray/files"), ["model", "tasks.jsonl"]);
    assert!(!project.path("calm.ray/files/model/.env").exists());
}

fn a_worker_a_sampler_and_the_learner_are_killed(project: &Project, cluster: &Cluster) {
    let flags = format!("--profile cluster --profile own_command --steps {STEPS}");
    let id = cluster.detach(project, "killed", &flags);
    let find = |command| placed(&folder(project, "killed.ray"), command);
    wait_for("a checkpoint", || project.path("killed/adapter").exists());

    // Each server dies with requests that it has not answered. The run waits for a frozen one.
    let (worker, sampler) = (find("worker").remove(0), find("serve").remove(0));
    worker.freeze_under_load();
    signal("STOP", sampler.pid);
    signal("KILL", worker.pid);
    sampler.freeze_under_load();
    wait_for("a new worker", || find("worker").iter().filter(|one| **one != worker).count() == 2);
    let reached = steps(project, "killed");
    // A process must die with its actor.
    signal("KILL", sampler.actor);
    wait_for("the sampler's end", || !is_alive(sampler.pid));
    wait_for("two more steps", || steps(project, "killed") >= reached + 2);
    signal("KILL", find("train").remove(0).pid);

    let output = cluster.ask(project, &format!("--follow {id}"));
    let log = stderr(&output, 0);
    project.assert_same_runs("local", "killed");
    for (name, starts) in [("worker", 3), ("sampler", 2), ("learner", 2)] {
        assert_eq!(log.matches(&format!("starting {name}-")).count(), starts, "{log}");
    }
    assert!(log.contains(&format!("resuming {} after step", folder(project, "killed"))), "{log}");
}

fn a_stop_saves_the_run_and_leaves_no_process(project: &Project, cluster: &Cluster) {
    let flags = "--set sandbox.ray.count=1 --steps -1 --set train.save_every=0";
    let id = cluster.detach(project, "endless", flags);
    let find = |command| placed(&folder(project, "endless.ray"), command);
    wait_for("a step", || steps(project, "endless") > 0);
    // This comes before any checkpoint.
    let first = find("train").remove(0);
    signal("KILL", first.pid);
    wait_for("the learner's end", || !is_alive(first.pid));
    let reached = steps(project, "endless");
    wait_for("a further step", || steps(project, "endless") > reached);

    let running = [find("train").remove(0), find("worker").remove(0)];
    let environment = fs::read(format!("/proc/{}/environ", running[0].pid)).unwrap();
    let environment = String::from_utf8_lossy(&environment);
    let token = environment.split('\0').find_map(|pair| pair.strip_prefix("TEMPER_WORKER_TOKEN="));
    stderr(&cluster.ask(project, &format!("--stop {id}")), 0);
    let done = steps(project, "endless");
    assert_eq!(project.listing("endless/checkpoints"), [format!("step-{done:06}")]);
    wait_for("every process to end", || {
        running.iter().all(|one| !is_alive(one.pid) && !is_alive(one.actor))
            && processes().all(|(_, words)| !words.concat().contains(&folder(project, "endless")))
    });

    let log = stderr(&cluster.ask(project, &format!("--follow {id}")), 1);
    assert!(log.contains("was stopped. Submit it with --resume"), "{log}");
    assert_eq!(log.matches("has no checkpoint yet").count(), 2, "{log}");
    assert!(!log.contains(token.unwrap()) && !log.contains(TOKEN));
    let shared = done.min(STEPS);
    let metrics = |run| project.log(run, "metrics.jsonl")[..shared].to_vec();
    assert!(metrics("endless") == metrics("local"));
}

fn learners_restart_together_up_to_their_limit(project: &Project, cluster: &Cluster) {
    project.write("learner.sh", FAILING_LEARNER);
    fs::set_permissions(project.path("learner.sh"), fs::Permissions::from_mode(0o755)).unwrap();
    let flags = "--set learners.count=2 --set model.ray.gpus=1 --set model.ray.restarts=1 \
        --upload learner.sh --program ./learner.sh";
    let log = stderr(&cluster.submit(project, "pair", flags), 1);
    assert!(log.contains("(`model.ray.restarts` is 1)"), "{log}");
    let lives = |rank| {
        let prefix = format!("learner-{rank} | {rank} of 2, card ");
        let said = log.lines().filter_map(|line| line.strip_prefix(&prefix)?.split_once(", at "));
        Vec::from_iter(said)
    };
    assert_eq!((lives(0).len(), lives(1).len()), (2, 2), "{log}");
    for ((card, master), (other_card, other_master)) in lives(0).into_iter().zip(lives(1)) {
        assert!(card != other_card && master == other_master, "{log}");
        assert!(master.strip_prefix("127.0.0.1:").unwrap().parse::<u16>().is_ok());
    }
}

fn bad_input_is_not_retried(project: &Project, cluster: &Cluster) {
    project.write("broken.jsonl", "{");
    let log = stderr(&cluster.submit(project, "broken", "--tasks broken.jsonl"), 2);
    assert!(log.contains("learner-0 | error: ") && log.contains("broken.jsonl"), "{log}");
    assert_eq!(log.matches("starting learner-0").count(), 1, "{log}");

    let log = stderr(&cluster.submit(project, "calm", ""), 2);
    assert!(log.contains("already holds a run, which --resume continues"), "{log}");
    let log = stderr(&cluster.ask(project, "--stop no/such?job"), 2);
    assert!(log.contains("404"), "{log}");
    for token in ["", "wrong"] {
        let mut command = cluster.command(project, "--follow any");
        let log = stderr(&command.env("RAY_AUTH_TOKEN", token).output().unwrap(), 2);
        assert!(log.contains("Put the cluster's token in RAY_AUTH_TOKEN"), "{log}");
    }
}

#[test]
fn a_bad_experiment_is_refused_before_anything_is_sent() {
    let (project, dashboard) = (project(), TcpListener::bind("127.0.0.1:0").unwrap());
    project.write(".env", "OAI_API_KEY=secret");
    fs::File::create(project.path("large.jsonl")).unwrap().set_len(1 << 36).unwrap();
    fs::create_dir(project.path("linked")).unwrap();
    symlink(TEMPER, project.path("linked/outside")).unwrap();
    let submit = format!("submit tiny.toml --address http://{}", dashboard.local_addr().unwrap());
    let out = format!("--out {}", folder(&project, "run"));
    for (flags, expected) in [
        ("--set train.lrr=1", "Did you mean `lr`?"),
        ("--set sampler.ray.cont=1", "Did you mean `count`?"),
        ("--set model.ray.gpus=1.5", "`gpus` is 1.5, but above 1 must be whole"),
        ("--set sandbox.ray.restarts=-2", "`restarts` is -2"),
        ("--set sampler.ray.protocol=sglang", "`command` is empty"),
        (r#"--set sampler.ray.command=["vllm"]"#, "`command` has no {port}"),
        ("--set sandbox.use=ray", "only says what `temper submit` places"),
        ("--profile cluster --set sandbox.remote.outage_seconds=-1", "`outage_seconds` is -1"),
        ("--profile cluster --set sandbox.landlock.nothing=1", "unknown key `nothing`"),
        ("--tasks missing.jsonl", "missing.jsonl does not exist"),
        ("--tasks large.jsonl", "passes its limit of 95 MiB"),
        ("--upload .env", "may hold secrets, and is never uploaded"),
        ("--upload ..", "is outside the working folder"),
        ("--upload linked", "is not a file, or a link to one in the working folder"),
    ] {
        let message = project.fail(2, &format!("{submit} {out} {flags}"));
        assert!(message.contains(expected), "{flags}: {message}");
    }
    assert!(project.fail(2, &submit).starts_with("--out is missing"));
    assert!(project.fail(2, &format!("{submit} --out run")).contains("must be the full path"));
    dashboard.set_nonblocking(true).unwrap();
    assert_eq!(dashboard.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
}

impl Cluster {
    fn start() -> Self {
        // The paths of Ray's sockets must be short.
        let folder = tempfile::Builder::new().prefix("r").tempdir_in("/tmp").unwrap();
        let mut command = Command::new(PYTHON);
        command.arg("-I").arg(tests::golden("../peers/cluster.py")).arg(folder.path());
        command.env_clear().env("PATH", std::env::var_os("PATH").unwrap());
        command.env("RAY_AUTH_TOKEN", TOKEN).current_dir(folder.path());
        let mut nodes = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(nodes.stdout.as_mut().unwrap()).lines();
        let ready = lines.find_map(|line| line.unwrap().parse::<Json>().ok());
        let address = ready.expect("Ray did not start")["address"].as_str().unwrap().into();
        Self { nodes, address, _folder: folder }
    }

    fn command(&self, project: &Project, flags: &str) -> Command {
        let mut command = project.command(format!("submit {flags}").trim());
        command.args(["--address", &self.address]);
        command.env("RAY_AUTH_TOKEN", TOKEN).env_remove("RAY_AUTH_TOKEN_PATH");
        command
    }

    fn ask(&self, project: &Project, flags: &str) -> Output {
        self.command(project, flags).output().unwrap()
    }

    fn submit(&self, project: &Project, run: &str, flags: &str) -> Output {
        let mut command = self.command(project, &format!("tiny.toml {flags}"));
        if !flags.contains("--program") {
            command.args(["--program", TEMPER]);
        }
        command.args(["--python", PYTHON, "--out", &folder(project, run)]).output().unwrap()
    }

    fn detach(&self, project: &Project, run: &str, flags: &str) -> String {
        succeeded(self.submit(project, run, &format!("{flags} --detach"))).trim().into()
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        // This closes its stdin first.
        let _ = self.nodes.wait();
    }
}

impl Placed {
    /// Stops a server at a moment when a request lies unread in one of its sockets.
    fn freeze_under_load(&self) {
        let address = self.arguments.iter().skip_while(|word| *word != "--listen").nth(1).unwrap();
        let port: u16 = address.rsplit(':').next().unwrap().parse().unwrap();
        let is_loaded = |row: &str| {
            let fields = Vec::from_iter(row.split_whitespace());
            let is_open = fields[1].ends_with(&format!(":{port:04X}")) && fields[3] == "01";
            is_open && !fields[4].ends_with(":00000000")
        };
        wait_for("a request", || {
            signal("STOP", self.pid);
            let is_asked = (0..100).any(|_| {
                thread::sleep(Duration::from_millis(20));
                fs::read_to_string("/proc/net/tcp").unwrap().lines().any(is_loaded)
            });
            // It may have read every request that the learner is waiting for.
            if !is_asked {
                signal("CONT", self.pid);
            }
            is_asked
        });
    }
}

fn project() -> Project {
    let project = Project::new();
    let profiles = PROFILES.replace("TEMPER", &format!("{TEMPER:?}"));
    project.write("tiny.toml", &format!("{CONFIG}{profiles}"));
    project
}

fn folder(project: &Project, name: &str) -> String {
    project.path("").canonicalize().unwrap().join(name).to_str().unwrap().into()
}

fn steps(project: &Project, run: &str) -> usize {
    let log = fs::read(project.path(run).join("metrics.jsonl")).unwrap_or_default();
    log.into_iter().filter(|byte| *byte == b'\n').count()
}

#[track_caller]
fn stderr(output: &Output, status: i32) -> String {
    let log = String::from_utf8_lossy(&output.stderr);
    assert_eq!(output.status.code(), Some(status), "{log}");
    log.into()
}

#[track_caller]
fn wait_for(what: &str, mut has_come: impl FnMut() -> bool) {
    let start = Instant::now();
    while !has_come() {
        assert!(start.elapsed() < HANG, "waited in vain for {what}");
        thread::sleep(Duration::from_millis(10));
    }
}

/// The processes that run `temper COMMAND` for the job with this folder.
fn placed(job: &str, command: &str) -> Vec<Placed> {
    let of_job = |(pid, arguments): (u32, Vec<String>)| {
        let is_ours = arguments.get(1)? == command && arguments.concat().contains(job);
        let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok().filter(|_| is_ours)?;
        let actor = stat.rsplit_once(") ")?.1.split(' ').nth(1)?.parse().ok()?;
        // A sandbox's helpers are forks of the process.
        words(actor).first()?.starts_with("ray::").then_some(Placed { pid, actor, arguments })
    };
    processes().filter_map(of_job).collect()
}

fn processes() -> impl Iterator<Item = (u32, Vec<String>)> {
    let names = fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.file_name());
    names.filter_map(|name| name.to_str()?.parse().ok()).map(|pid| (pid, words(pid)))
}

/// A process's command line, which is empty once it has ended.
fn words(pid: u32) -> Vec<String> {
    let line = fs::read(Path::new("/proc").join(pid.to_string()).join("cmdline"));
    let line = line.unwrap_or_default();
    String::from_utf8_lossy(&line).split_terminator('\0').map(String::from).collect()
}

fn is_alive(pid: u32) -> bool {
    !words(pid).is_empty()
}

fn signal(name: &str, pid: u32) {
    let mut kill = Command::new("sh");
    kill.args(["-c", r#"kill -s "$0" "$1""#, name, &pid.to_string()]);
    assert!(kill.status().unwrap().success());
}
