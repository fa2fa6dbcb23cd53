//! The commands and links of the README and the manual.
//!
//! Each page's commands run in order, in a folder of its own, on the tiny model. A block whose tag
//! is followed by a file's name is saved there first.

use std::collections::BTreeSet;
use std::fs;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use rlcore::Json;
use serde_json::json;
use tempfile::TempDir;

use crate::{Project, findings, succeeded};

/// What `cargo run` starts in a crate from `temper new`.
const OWN_CRATE: &str = "my-idea";
pub const PROGRAMS: [(&str, &str); 4] = [
    ("temper", env!("CARGO_BIN_EXE_temper")),
    ("planner_coder", env!("CARGO_BIN_EXE_planner_coder")),
    ("qwen7b_grpo", env!("CARGO_BIN_EXE_qwen7b_grpo")),
    ("repo_agent", env!("CARGO_BIN_EXE_repo_agent")),
];

/// A command that holds one of these is only parsed and resolved, for the reason given.
const NOT_RUN: [(&str, &str); 16] = [
    ("doctor --gpu", "needs a GPU"),
    ("qwen7b_grpo --", "needs a GPU"),
    ("qwen7b_grpo\n", "needs a GPU"),
    ("tasks.use=teacher", "needs a teacher"),
    ("tasks synth", "needs a teacher"),
    ("use=distill", "needs a teacher"),
    ("temper submit", "needs a Ray cluster"),
    ("learners.count", "needs torchrun"),
    ("sandbox.use=remote", "needs a worker"),
    ("gke_django", "needs a Kubernetes cluster"),
    ("temper serve", "listens until it is stopped"),
    ("temper worker", "listens until it is stopped"),
    ("push ", "needs the Hub"),
    ("tasks pull", "needs the Hub"),
    ("princeton-nlp/", "needs the Hub"),
    ("my-idea ", "needs a build of its own, which scripts/example.sh makes"),
];

/// Any other must start with one of these, and is run with these further arguments.
const RUN: [(&str, &[&str]); 18] = [
    ("temper train", &[]),
    // The toy's own held-out tasks do not apply to the tiny model.
    ("temper ablate", &["--set", "eval.tasks=heldout.jsonl"]),
    ("temper report", &[]),
    ("temper export", &[]),
    ("temper plan", &[]),
    ("temper eval", &[]),
    ("temper generate", &[]),
    ("temper trial", &[]),
    ("temper grade", &[]),
    ("temper tasks check", &[]),
    ("temper tasks convert", &[]),
    ("temper tasks split", &[]),
    // The usual set-up would install pytest.
    ("temper mine", &["--test-command", "python3 -m unittest -v"]),
    ("temper new", &[]),
    ("temper doctor", &[]),
    ("temper completions", &[]),
    ("repo_agent", &[]),
    ("planner_coder", &["--tasks", "train.jsonl", "--planner", "env.planner.coder_tokens=4"]),
];

const SMALL_RUN: [(&str, &str); 9] = [
    ("HF_MODEL", "model"),
    ("TEMPER_DEVICE", "cpu"),
    ("TEMPER_TRAIN__STEPS", "1"),
    ("TEMPER_TRAIN__BATCH_SIZE", "2"),
    ("TEMPER_TRAIN__GRAD_ACCUM", "1"),
    ("TEMPER_SAMPLING__GROUP_SIZE", "2"),
    ("TEMPER_SAMPLING__MAX_NEW_TOKENS", "8"),
    ("TEMPER_EVAL__SAMPLES", "1"),
    ("TEMPER_EVAL__GREEDY", "false"),
];

const TASKS: &str = r#"{"id":"add","prompt":"Write add(a, b).","language":"python","entry_point":"add","cases":[{"args":[1,2],"expected":3},{"args":[2,2],"expected":4}],"solution":"def add(a, b):\n    return a + b"}
{"id":"neg","prompt":"Write neg(x).","language":"python","entry_point":"neg","cases":[{"args":[1],"expected":-1},{"args":[2],"expected":-2}],"solution":"def neg(x):\n    return -x"}
"#;
const HELD_OUT: &str = r#"{"id":"echo","prompt":"Print the line that you read.","cases":[{"input":"a\n","output":"a\n"},{"input":"b\n","output":"b\n"}]}"#;
const JOBS: &str = r#"{"id":"touch","prompt":"Create a.","verify":"test -f a","solution":"touch a"}
{"id":"folder","prompt":"Make the folder b.","verify":"test -d b","solution":"mkdir b"}
"#;
const FILES: [(&str, &str); 9] = [
    ("train.jsonl", TASKS),
    ("pool.jsonl", TASKS),
    ("stock.jsonl", TASKS),
    ("django-15388.jsonl", TASKS),
    ("heldout.jsonl", HELD_OUT),
    ("jobs.jsonl", JOBS),
    ("my.toml", "[default]\nseed = 1\n"),
    ("run.toml", "[default]\nseed = 1\n[cluster]\nlearners.count = 2\n"),
    ("answers.jsonl", r#"{"task_id":"neg","completion":"def neg(x):\n    return -x"}"#),
];

/// The folder in which a page's commands run.
struct Workdir {
    project: Project,
    cache: TempDir,
}

/// A server that is killed when dropped.
struct Server(Child);

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "the sandbox needs Linux")]
fn the_tutorial_leads_from_tasks_to_a_served_model() {
    let page = root().join("docs/tutorial.md");
    let workdir = follow(&page, &mut BTreeSet::new());

    let text = fs::read_to_string(page).unwrap();
    let serve = commands(&text).into_iter().find(|words| has(words, "serve")).unwrap();
    let mut serve = workdir.command(&serve);
    serve.args(split("--device cpu --listen 127.0.0.1:0 --json")).stdout(Stdio::piped());
    let mut server = Server(serve.spawn().unwrap());
    let mut stdout = BufReader::new(server.0.stdout.take().unwrap()).lines();
    let ready: Json = stdout.next().unwrap().unwrap().parse().unwrap();

    // The machine may lack curl, so its request is sent from here.
    let curl = script(&text).lines().map(words).find(|words| has(words, "curl")).unwrap();
    let url = curl[1].replace("$OPENAI_BASE_URL", ready["url"].as_str().unwrap());
    let client = reqwest::Client::builder().no_proxy().build().unwrap();
    let request = client.post(url).bearer_auth(ready["token"].as_str().unwrap());
    let request = request.body(curl.last().unwrap().clone());
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let reply = runtime.block_on(async { request.send().await?.text().await }).unwrap();
    assert!(reply.parse::<Json>().unwrap()["choices"][0]["message"].is_object(), "{reply}");
}

#[test]
#[ignore = "needs git"]
fn the_commands_of_the_readme_and_the_guides_work() {
    let mut done = BTreeSet::new();
    for page in [vec![root().join("README.md")], pages("docs")].concat() {
        if !page.ends_with("tutorial.md") {
            follow(&page, &mut done);
        }
    }
    assert!(done.len() > 20, "only {} commands were found", done.len());
}

#[test]
fn the_readmes_algorithm_is_the_examples_code() {
    let code = |text: &str| {
        Vec::from_iter(text.lines().filter(|line| !line.trim().starts_with("//"))).join("\n")
    };
    let shown = blocks(&fs::read_to_string(root().join("README.md")).unwrap(), "rust");
    let example = fs::read_to_string(root().join("example/src/algorithm.rs")).unwrap();
    assert!(code(&example).contains(&code(&shown[0])), "copy the example's code to the README");
}

#[test]
fn relative_links_lead_to_files_and_headings() {
    let mut broken = Vec::new();
    for page in [pages(""), pages("docs")].concat() {
        for line in prose(&page) {
            let plain = String::from_iter(line.split('`').step_by(2));
            let links = plain.split("](").skip(1).filter_map(|rest| rest.split(')').next());
            for link in links.filter(|link| !link.contains(':')) {
                let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
                let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
                let is_heading = |line: &String| slug(line).is_some_and(|slug| slug == anchor);
                if !(target.exists()
                    && (anchor.is_empty() || prose(&target).iter().any(is_heading)))
                {
                    broken.push(format!("{}: {link}", page.display()));
                }
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}

/// Tries each command of a page. Those that are `done` are not run again.
fn follow(page: &Path, done: &mut BTreeSet<Vec<String>>) -> Workdir {
    let text = fs::read_to_string(page).unwrap();
    let workdir = Workdir::new(&text);
    for (number, shown) in commands(&text).into_iter().enumerate() {
        let line = shown.join(" ") + "\n";
        // The harness shows this if the test fails.
        print!("{}: {line}", page.display());
        let mut words = bind(&shown, number);
        workdir.check(&words, &["--help"]);
        if let Some((_, reason)) = NOT_RUN.iter().find(|(part, _)| line.contains(part)) {
            println!("  not run: it {reason}");
            workdir.resolve(&words);
        } else if done.insert(shown) {
            let known = RUN.iter().find(|(start, _)| line.starts_with(start));
            let (_, more) = known.expect("list this command in RUN, or with a reason in NOT_RUN");
            words.extend(more.iter().map(ToString::to_string));
            workdir.prepare(&words);
            workdir.run(&shorten(words));
        }
    }
    workdir
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

impl Workdir {
    fn new(page: &str) -> Self {
        let project = Project::new();
        // An agent's instructions alone would fill the tiny model's context.
        let longer = json!({ "max_position_embeddings": 4096 });
        tests::edit_json(&project.path("model/config.json"), &longer);
        for (name, text) in FILES {
            project.write(name, text);
        }
        for (tag, text) in fenced(page) {
            if let Some((_, name)) = tag.split_once(' ') {
                project.write(name, text);
            }
        }
        // A workspace has its own /tmp, and so cannot be shown a cache in the host's.
        fs::create_dir_all(rlcore::cache::home()).unwrap();
        Self { project, cache: TempDir::with_prefix_in("test-", rlcore::cache::home()).unwrap() }
    }

    fn command(&self, words: &[String]) -> Command {
        let wanted = words[0].replace(OWN_CRATE, "temper");
        let (_, program) = PROGRAMS.iter().find(|(name, _)| *name == wanted).unwrap();
        let mut command = Command::new(program);
        command.args(&words[1..]).current_dir(self.project.path(""));
        // The user's own settings could name a server.
        for name in std::env::vars_os().filter_map(|(name, _)| name.into_string().ok()) {
            if ["TEMPER_", "OAI_", "HF_", "RAY_"].iter().any(|start| name.starts_with(start)) {
                command.env_remove(name);
            }
        }
        command.env("HF_HUB_OFFLINE", "1").env("PIP_NO_INDEX", "1");
        command.envs(["GITHUB_SERVER_URL", "GITHUB_API_URL"].map(|name| (name, "file:///nowhere")));
        command
    }

    /// `flags` must stop the command before it does anything.
    #[track_caller]
    fn check(&self, words: &[String], flags: &[&str]) {
        succeeded(self.command(words).args(flags).output().unwrap());
    }

    /// Resolves a command's config, profiles and keys. One with no `--show-config` lends them to `train`.
    fn resolve(&self, words: &[String]) {
        if trains(words) || words[1] == "submit" && has(words, "--out") {
            return self.check(words, &["--show-config"]);
        }
        let mut train = split("temper train");
        for pair in words.windows(2) {
            match pair[0].as_str() {
                "--config" => train.push(pair[1].clone()),
                "--set" | "--profile" => train.extend_from_slice(pair),
                _ => {}
            }
        }
        self.check(&train, &["--show-config"]);
    }

    /// Makes the run or the repository that a command takes for granted.
    fn prepare(&self, words: &[String]) {
        let mentions = |part: &str| words.iter().any(|word| word.contains(part));
        if mentions("runs/run-1") && !self.project.path("runs/run-1").exists() {
            let replay = " --set tasks.use=teacher --set tasks.teacher.replay=train.jsonl";
            let source = if mentions("journal") { replay } else { "" };
            self.run(&split(&format!("temper train{source}")));
        }
        if has(words, "my-repo") && !self.project.path("my-repo").exists() {
            fs::create_dir(self.project.path("my-repo")).unwrap();
            self.git(&["init", "-q", "-b", "main"]);
            self.commit("Start with a calculator", "x + 2", &[2]);
            self.commit("Fix double, which was wrong for all but 2", "sum([x, x])", &[2, 5]);
        }
    }

    fn commit(&self, message: &str, double: &str, tested: &[i32]) {
        let mut tests = "import unittest, calc\nclass T(unittest.TestCase):\n".to_owned();
        for n in tested {
            tests +=
                &format!("    def test_{n}(self):\n        assert calc.double({n}) == {n} * 2\n");
        }
        self.project.write("my-repo/test_calc.py", &tests);
        self.project.write("my-repo/calc.py", &format!("def double(x):\n    return {double}\n"));
        self.git(&["add", "-A"]);
        self.git(&["commit", "-q", "-m", message]);
    }

    fn git(&self, arguments: &[&str]) {
        let mut git = Command::new("git");
        git.current_dir(self.project.path("my-repo")).env("GIT_CONFIG_GLOBAL", "/dev/null");
        git.args(["-c", "user.name=A", "-c", "user.email=a@example.org"]).args(arguments);
        succeeded(git.output().unwrap());
    }

    fn run(&self, words: &[String]) {
        let is_agent = ["terminal", "mined", "repo_agent"].iter().any(|word| has(words, word));
        let held_out = if is_agent { "jobs.jsonl" } else { "heldout.jsonl" };
        let small = || {
            let mut command = self.command(words);
            command.envs(SMALL_RUN);
            // The tutorial's config names held-out tasks of its own.
            if !self.project.path("data/heldout.jsonl").exists() {
                command.env("TEMPER_EVAL__TASKS", held_out);
            }
            if has(words, "mine") || has(words, "mined") {
                command.env("XDG_CACHE_HOME", self.cache.path());
            }
            command
        };
        if trains(words) && !has(words, "--show-config") {
            // A profile or a file may name a server that the command's own words do not.
            let output = small().args(["--show-config", "--json"]).output().unwrap();
            succeeded(output.clone());
            let rows = findings(&output);
            let value = |key: &str| {
                let row = rows.iter().find(|row| row["key"] == key);
                row.and_then(|row| row["value"].as_str()).unwrap_or_default().to_owned()
            };
            let is_local = value("sampler.use") == "local"
                && ["landlock", "container"].contains(&value("sandbox.use").as_str())
                && (value("tasks.use") == "dataset" || !value("tasks.teacher.replay").is_empty());
            assert!(is_local, "this command may need a server. List it with a reason in NOT_RUN");
        }
        succeeded(small().output().unwrap());
    }
}

fn has(words: &[String], wanted: &str) -> bool {
    words.iter().any(|word| word == wanted)
}

/// Whether a command takes the flags of `temper train`, and trains.
fn trains(words: &[String]) -> bool {
    words[0] == "qwen7b_grpo"
        || words[0] == "repo_agent"
        || words.starts_with(&split("temper train"))
}

/// Puts the test's files in the place of placeholders. `number` keeps outputs apart.
fn bind(words: &[String], number: usize) -> Vec<String> {
    let one = |(index, word): (usize, &String)| match (words[index.max(1) - 1].as_str(), &**word) {
        ("--model", "MODEL") => "model".to_owned(),
        (_, "TASKS") => "jobs.jsonl".into(),
        ("split", "PATH") => "bundled:heldout".into(),
        (_, "PATH") => "train.jsonl".into(),
        (_, "FILE") => format!("out-{number}.jsonl"),
        (_, "DIR") => format!("out-{number}"),
        (_, "SHELL") => "bash".into(),
        (_, "N" | "$count") => "2".into(),
        (_, "RUN...") => "runs/run-1".into(),
        (_, path) if path.starts_with("experiments/") || path.starts_with("envs/") => {
            root().join(path).display().to_string()
        }
        (_, other) => other.trim_start_matches("../").replace("RUN", "runs/run-1"),
    };
    words.iter().enumerate().map(one).collect()
}

/// Shortens what flags decide, since they win over [`SMALL_RUN`].
fn shorten(mut words: Vec<String>) -> Vec<String> {
    if has(&words, "ablate") && !has(&words, "--seeds") {
        words.extend(split("--seeds 0"));
    }
    let mut flag = String::new();
    for word in &mut words {
        *word = match flag.as_str() {
            "--steps" => "2".into(),
            "--seeds" => "0".into(),
            _ => word.replace("step-000040", "step-000001"),
        };
        flag.clone_from(word);
    }
    words
}

/// A page's shell blocks, with continued lines joined.
fn script(page: &str) -> String {
    blocks(page, "sh").concat().replace("\\\n", " ")
}

/// Our commands on a page. Each starts with its program's name.
fn commands(page: &str) -> Vec<Vec<String>> {
    let is_end = |word: &String| ["&&", "||", "|", "&", ">", ">>"].contains(&word.as_str());
    let lines = Vec::from_iter(script(page).lines().map(words));
    lines.iter().flat_map(|line| line.split(is_end)).filter_map(ours).collect()
}

/// A command from its program's name on, if that is one of ours.
fn ours(words: &[String]) -> Option<Vec<String>> {
    let is_program = |word: &String| PROGRAMS.iter().any(|(name, _)| *name == word.as_str());
    // Variables may stand first.
    let words = &words[words.iter().position(|word| !word.contains('='))?..];
    if words.starts_with(&split("cargo run")) {
        let mut halves = words.splitn(2, |word| word == "--");
        let (cargo, arguments) = (halves.next()?, halves.next().unwrap_or_default());
        let usual = if has(cargo, "experiments") { "temper" } else { OWN_CRATE };
        let named = cargo.windows(2).find(|pair| pair[0] == "--bin");
        let mut command = split(named.map_or(usual, |pair| pair[1].as_str()));
        command.extend_from_slice(arguments);
        return Some(command);
    }
    let start = words.iter().position(is_program)?;
    (start == 0 || words[0] == "torchrun").then(|| words[start..].to_vec())
}

/// A line as a shell would split it.
fn words(line: &str) -> Vec<String> {
    let mut all = Vec::new();
    let mut word = String::new();
    let mut quote = None;
    for c in line.chars().chain([' ']) {
        match (quote, c) {
            (None, '#') if word.is_empty() => break,
            (None, '"' | '\'') => quote = Some(c),
            (Some(open), _) if open == c => quote = None,
            (None, ' ') => all.push(std::mem::take(&mut word)),
            _ => word.push(c),
        }
    }
    all.retain(|word| !word.is_empty());
    all
}

fn split(text: &str) -> Vec<String> {
    text.split(' ').map(String::from).collect()
}

pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

fn pages(folder: &str) -> Vec<PathBuf> {
    let paths = fs::read_dir(root().join(folder)).unwrap().map(|entry| entry.unwrap().path());
    let mut pages =
        Vec::from_iter(paths.filter(|path| path.extension().is_some_and(|it| it == "md")));
    pages.sort();
    pages
}

/// Each fenced block's tag and text.
fn fenced(page: &str) -> impl Iterator<Item = (&str, &str)> {
    page.split("\n```").skip(1).step_by(2).filter_map(|block| block.split_once('\n'))
}

fn blocks(page: &str, tag: &str) -> Vec<String> {
    fenced(page).filter(|(found, _)| *found == tag).map(|(_, code)| format!("{code}\n")).collect()
}

/// The lines of a page that are outside its blocks.
fn prose(page: &Path) -> Vec<String> {
    let text = fs::read_to_string(page).unwrap();
    text.split("\n```").step_by(2).flat_map(str::lines).map(String::from).collect()
}

/// GitHub's anchor for a line, if it is a heading.
fn slug(line: &str) -> Option<String> {
    let title = line.strip_prefix('#')?.trim_start_matches('#').trim().to_lowercase();
    Some(title.replace(' ', "-").replace(|c: char| !(c.is_alphanumeric() || "-_".contains(c)), ""))
}
