//! The sandbox against a bare start, and a warm completion against a fresh project for each case. The
//! two sides of each ratio take turns.

mod statistics;

use std::fs;
use std::io::Write;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use experiments as _;
use rlcore::config::Sources;
use rlcore::{Case, Command, Limits, Program, SandboxSpec, Status, Tests, Toolchains};

use self::statistics::median;

/// Each reads numbers, and prints them in order.
const GO: &str = "package main\nimport (\"fmt\"; \"sort\")\nfunc main() { var all []int; for n := 0; ; { if _, err := fmt.Scan(&n); err != nil { break }; all = append(all, n) }; sort.Ints(all); for _, n := range all { fmt.Println(n) } }";
const CSHARP: &str =
    "foreach (int n in Console.ReadLine().Split().Select(int.Parse).Order()) Console.WriteLine(n);";
const CPP: &str = "#include <algorithm>\n#include <iostream>\n#include <vector>\nint main() { std::vector<int> all; for (int n; std::cin >> n;) all.push_back(n); std::sort(all.begin(), all.end()); for (int n : all) std::cout << n << '\\n'; }";
const RUST: &str = "fn main() { let mut all: Vec<i32> = std::io::read_to_string(std::io::stdin()).unwrap().split_whitespace().map(|n| n.parse().unwrap()).collect(); all.sort(); for n in all { println!(\"{n}\") } }";
const CSPROJ: &str = r#"<Project Sdk="Microsoft.NET.Sdk"><PropertyGroup><OutputType>Exe</OutputType><TargetFramework>net8.0</TargetFramework><ImplicitUsings>enable</ImplicitUsings><UseAppHost>false</UseAppHost></PropertyGroup></Project>"#;
const MANIFEST: &str = "[package]\nname = 'main'\nedition = '2021'";

/// A language, its project's files with the source first, and the script that builds and runs it.
type Project = (&'static str, &'static [(&'static str, &'static str)], &'static str);

const PROJECTS: [Project; 4] = [
    ("go", &[("main.go", GO), ("go.mod", "module main\ngo 1.22")], "go build -o main . && ./main"),
    ("csharp", &[("main.cs", CSHARP), ("main.csproj", CSPROJ)], "dotnet run --verbosity quiet"),
    ("cpp", &[("main.cpp", CPP)], "g++ -O2 -std=c++17 -o main main.cpp && ./main"),
    ("rust", &[("src/main.rs", RUST), ("Cargo.toml", MANIFEST)], "cargo run --quiet --release"),
];

#[tokio::main]
async fn main() -> Result<()> {
    let config = Sources::default().resolve()?;
    let toolchains = Toolchains::new(&config)?;
    let only: Vec<_> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    let wants = |part: &str| only.is_empty() || only.iter().any(|word| word == part);
    if wants("start") {
        start(&toolchains).await?;
    }
    for project in PROJECTS.into_iter().filter(|project| wants(project.0)) {
        warm(&toolchains, project).await?;
    }
    Ok(())
}

async fn start(toolchains: &Toolchains) -> Result<()> {
    let command = Command::new(["/bin/true"], &Limits::default());
    let (mut bare, mut confined) = (Vec::new(), Vec::new());
    for _ in 0..2000 {
        let began = Instant::now();
        ensure!(std::process::Command::new("/bin/true").env_clear().output()?.status.success());
        bare.push(began.elapsed().as_secs_f64() * 1e3);
        let began = Instant::now();
        let workspace = toolchains.sandbox().open(&SandboxSpec::default()).await?;
        ensure!(workspace.exec(&command).await?.status == Status::Ok);
        workspace.close().await?;
        confined.push(began.elapsed().as_secs_f64() * 1e3);
    }
    let (bare, confined) = (median(bare), median(confined));
    println!("start: bare {bare:.2} ms, sandbox {confined:.2} ms, added {:.2} ms", confined - bare);
    Ok(())
}

async fn warm(toolchains: &Toolchains, (language, files, script): Project) -> Result<()> {
    let cases: Vec<_> =
        (0..5).map(|n| Case::new(format!("9 {n} 7\n"), format!("{n}\n7\n9\n"))).collect();
    let executor = toolchains.executor(language)?;
    let tests = Tests::Stdio(cases.clone());
    let limits = Limits::default();
    // The peer uses the toolchain that Temper found.
    let found = executor.describe().await?;
    let place = PathBuf::from(found.rsplit_once(" at ").context("no place")?.1);
    let folders = [place.join("bin"), place.with_file_name(""), place];
    let path = std::env::var_os("PATH").unwrap_or_default();
    let path = std::env::join_paths(folders.into_iter().chain(std::env::split_paths(&path)))?;
    let (mut theirs, mut ours) = (Vec::new(), Vec::new());
    // The first round warms the caches of both.
    for round in 0..6 {
        // No cache has seen this completion before.
        let code = format!("{}\n// {round} {:?}\n", files[0].1, std::time::SystemTime::now());
        let began = Instant::now();
        for case in &cases {
            let folder = tempfile::tempdir()?;
            fs::create_dir(folder.path().join("src"))?;
            files.iter().try_for_each(|(name, text)| fs::write(folder.path().join(name), text))?;
            fs::write(folder.path().join(files[0].0), &code)?;
            let mut shell = std::process::Command::new("sh");
            shell
                .args(["-c", script])
                .current_dir(&folder)
                .env("PATH", &path)
                .env_remove("CARGO_TARGET_DIR");
            shell.env("DOTNET_NOLOGO", "1").env("DOTNET_CLI_TELEMETRY_OPTOUT", "1");
            ensure!(
                printed(&mut shell, &case.input)? == case.output,
                "the peer's {language} is wrong"
            );
        }
        theirs.extend((round > 0).then(|| began.elapsed().as_secs_f64()));
        let began = Instant::now();
        let verdict =
            executor.run(toolchains.sandbox(), &Program::new(&code, &tests, &limits)).await?;
        ensure!(verdict.status == Status::Ok, "{verdict:?}");
        ours.extend((round > 0).then(|| began.elapsed().as_secs_f64()));
    }
    let (theirs, ours) = (median(theirs), median(ours));
    println!(
        "{language}: fresh projects {theirs:.2} s, Temper {ours:.2} s, {:.1} times as fast",
        theirs / ours
    );
    Ok(())
}

fn printed(command: &mut std::process::Command, stdin: &str) -> Result<String> {
    // Cargo sets this for us, and it would slow each start of the peer's.
    command.env_remove("LD_LIBRARY_PATH");
    let mut child =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
    child.stdin.take().context("no stdin")?.write_all(stdin.as_bytes())?;
    let output = child.wait_with_output()?;
    let [stdout, stderr] =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    ensure!(output.status.success(), "{command:?} failed:\n{stdout}{stderr}");
    Ok(stdout)
}
