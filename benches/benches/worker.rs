//! Grading through a worker against grading in this process, and a worker's memory while requests
//! wait. The two sides of the ratio take turns. This program is also the worker that it starts.

mod statistics;

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use futures::{StreamExt, TryStreamExt, stream};
use rlcore::config::Sources;
use rlcore::{Case, Limits, Program, Status, Tests, Toolchains};
use serde_json::json;
use tokio::io::AsyncWriteExt;

use self::statistics::median;

const TOKEN: &str = "TEMPER_WORKER_TOKEN";
const COMPLETIONS: usize = 256;
const ROUNDS: usize = 5;
const SORT: &str = "print(*sorted(map(int, input().split())))";
const ORDERED: &str = "def ordered(numbers):\n    return sorted(numbers)";

#[derive(Parser)]
struct Serve {
    #[command(flatten)]
    options: worker::Options,
}

struct Worker {
    child: Child,
    url: String,
}

fn main() -> Result<()> {
    if std::env::args().any(|word| word == "--listen") {
        return worker::serve(&Sources::default().resolve()?, &Serve::parse().options);
    }
    // The client reads its token from the environment, which only a new process can be given.
    if std::env::var_os(TOKEN).is_none() {
        let secret = std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), 0);
        let mut again = Command::new(std::env::current_exe()?);
        again.args(std::env::args().skip(1)).env(TOKEN, secret.to_string());
        ensure!(again.status()?.success(), "the benchmark failed");
        return Ok(());
    }
    let only: Vec<_> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    let wants = |part: &str| only.is_empty() || only.iter().any(|word| word == part);
    let runtime = tokio::runtime::Runtime::new()?;
    if wants("throughput") {
        runtime.block_on(throughput())?;
    }
    if wants("memory") {
        runtime.block_on(memory())?;
    }
    Ok(())
}

async fn throughput() -> Result<()> {
    let worker = Worker::start()?;
    let urls = format!("sandbox.remote.urls=[{:?}]", worker.url);
    let remote = Sources::default().assign("sandbox.use=remote")?.assign(&urls)?.resolve()?;
    let sides = [Toolchains::new(&Sources::default().resolve()?)?, Toolchains::new(&remote)?];
    let stdio = (0..2).map(|n| Case::new(format!("9 {n} 7\n"), format!("{n} 7 9\n")));
    let calls = (0..5).map(|n| Case::new(format!("[[9, {n}, 7]]"), format!("[{n}, 7, 9]")));
    let calls = Tests::Calls { entry_point: "ordered".into(), cases: calls.collect() };
    let asserts = Tests::Asserts("assert ordered([9, 1, 7]) == [1, 7, 9]".into());
    for (name, code, tests) in [
        ("5 calls", ORDERED, calls),
        ("assertions", ORDERED, asserts),
        ("2 inputs", SORT, Tests::Stdio(stdio.collect())),
    ] {
        let mut rates = [Vec::new(), Vec::new()];
        // The first round warms both.
        for round in 0..=ROUNDS {
            for side in [round % 2, 1 - round % 2] {
                let rate = grade(&sides[side], code, &tests, remote.train.concurrency).await?;
                rates[side].extend((round > 0).then_some(rate));
            }
        }
        let [local, remote] = rates.map(median);
        let share = 100.0 * remote / local;
        println!(
            "{name}: local {local:.0} completions/s, worker {remote:.0} completions/s, {share:.1}%"
        );
    }
    Ok(())
}

/// Completions a second.
async fn grade(toolchains: &Toolchains, code: &str, tests: &Tests, at_once: usize) -> Result<f64> {
    let executor = toolchains.executor("python")?;
    let limits = Limits::default();
    let one = async |_| {
        let verdict =
            executor.run(toolchains.sandbox(), &Program::new(code, tests, &limits)).await?;
        ensure!(verdict.status == Status::Ok, "{verdict:?}");
        Ok(())
    };
    let began = Instant::now();
    stream::iter(0..COMPLETIONS).map(one).buffer_unordered(at_once).try_collect::<()>().await?;
    Ok(COMPLETIONS as f64 / began.elapsed().as_secs_f64())
}

/// Completions that sleep take every slot, and then more arrive.
async fn memory() -> Result<()> {
    for kib in [1, 1024] {
        let worker = Worker::start()?;
        let code = format!("import time; time.sleep(300) #{}", "x".repeat(kib << 10));
        let body = json!({
            "answer": { "language": "python", "code": code },
            "tests": { "stdio": [{ "input": "", "output": "" }] },
            "limits": { "seconds": 300 },
        });
        let body = body.to_string();
        let token = std::env::var(TOKEN)?;
        let request: &str = format!(
            "POST /v1/run HTTP/1.1\r\nhost: worker\r\nauthorization: Bearer {token}\r\n\
             content-length: {}\r\n\r\n{body}",
            body.len()
        )
        .leak();
        let turns = worker.metric("capacity{queue=\"answers\"}").await? as usize;
        let (mut senders, mut resident) = (tokio::task::JoinSet::new(), Vec::new());
        for waiting in [10, 1000] {
            while senders.len() < turns + waiting {
                let address = worker.url.trim_start_matches("http://");
                let socket = tokio::net::TcpStream::connect(address).await;
                let mut socket = socket.context("cannot connect. Is `ulimit -n` above 1100?")?;
                senders.spawn(async move {
                    let _ = socket.write_all(request.as_bytes()).await;
                    std::future::pending::<()>().await
                });
            }
            tokio::time::sleep(Duration::from_secs(3)).await;
            let found = worker.metric("waiting{queue=\"answers\"}").await?;
            ensure!(found == waiting as f64, "{found} requests wait, and not {waiting}");
            resident.push(worker.metric("resident_bytes").await? / f64::from(1 << 20));
        }
        let (few, many) = (resident[0], resident[1]);
        println!(
            "requests of {kib} KiB: {few:.1} MiB with 10 waiting, {many:.1} MiB with 1000, {:.0} KiB for each",
            (many - few) * 1024.0 / 990.0
        );
    }
    Ok(())
}

impl Worker {
    fn start() -> Result<Self> {
        let mut command = Command::new(std::env::current_exe()?);
        command.args(["--listen", "127.0.0.1:0", "--grace-seconds", "0"]).stdout(Stdio::piped());
        let mut worker = Self { child: command.spawn()?, url: String::new() };
        let stdout = BufReader::new(worker.child.stdout.take().context("no stdout")?);
        worker.url = stdout.lines().next().context("the worker did not start")??;
        Ok(worker)
    }

    async fn metric(&self, series: &str) -> Result<f64> {
        let request = reqwest::Client::builder().no_proxy().build()?;
        let request =
            request.get(format!("{}/metrics", self.url)).bearer_auth(std::env::var(TOKEN)?);
        let text = request.send().await?.text().await?;
        let name = format!("temper_worker_{series} ");
        Ok(text.lines().find_map(|line| line.strip_prefix(&name)).context(name)?.parse()?)
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        // With SIGTERM, it removes its workspaces.
        let term = ["-c", "kill \"$0\"", &self.child.id().to_string()];
        if !Command::new("sh").args(term).status().is_ok_and(|status| status.success()) {
            let _ = self.child.kill();
        }
        let _ = self.child.wait();
    }
}
