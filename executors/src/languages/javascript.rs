//! JavaScript on Node.js 20 or later, with packages from npm.

use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, ensure};
use async_trait::async_trait;
use rlcore::{Executor, Status};
use serde_json::json;
use tokio::process::Command;

use crate::judge::Portable;
use crate::language::{
    Artifact, Built, Job, Language, Mode, Package, Settings, Site, Steps, host, reading, strings,
    variables,
};
use crate::syntax::{self, Dialect, Kind, Source, quoted};

rlcore::register!(dyn Executor, "javascript", Settings<Node>);

const DIALECT: Dialect = Dialect {
    literal,
    directives: false,
    definer: None,
    input_words: &["stdin", "readFileSync", "readSync", "readFile", "createReadStream"],
};

/// Lets the harness read the answer's top-level names.
const EXPOSE: &str = "\n;globalThis.temperFind = temperName => eval(temperName);\n";
/// Otherwise what a full pipe does not take is queued in memory, and lost at `process.exit`.
const BLOCKING: &str =
    "[process.stdout, process.stderr].forEach(s => s._handle?.setBlocking(true));";
const HARNESS: &str = include_str!("harness/javascript/harness.cjs");
const PROBE: &str =
    "JSON.stringify([process.version, process.execPath, require('module').builtinModules])";

struct Node {
    executable: String,
    readable: Vec<PathBuf>,
    /// Of the standard library.
    modules: Vec<String>,
    identity: String,
}

#[async_trait]
impl Language for Node {
    const NAMES: &[&str] = &["javascript", "js", "node", "nodejs", "node.js", "mjs", "cjs"];
    const PROGRAMS: &[&str] = &["node", "nodejs"];
    const ADVICE: &str = "Node.js 20 or later";
    const HELLO: &str = "console.log('ok')";
    #[rustfmt::skip]
    const COMMON: &[&str] = &[
        "js-md5", "lodash", "underscore", "ramda", "mathjs", "big-integer", "bignumber.js",
        "decimal.js", "date-fns", "dayjs", "immutable", "heap-js",
        "@datastructures-js/priority-queue", "@datastructures-js/queue",
    ];
    const IDLE_FUNCTION: &str = "function NAME() {}";
    const OUT_OF_MEMORY: &[&str] =
        &["out of memory", "allocation failed", "bad_alloc", "Fatal process OOM"];

    async fn locate(program: &Path) -> Result<Self> {
        let printed =
            host::output(Command::new(program).args(["-p", PROBE]).env_remove("NODE_OPTIONS"))
                .await?;
        let (version, executable, modules): (String, String, _) =
            serde_json::from_str(&printed).ok().context("it is not Node.js")?;
        ensure!(host::version(&version) >= vec![20], "it is Node.js {version}");
        let mut readable = host::libraries(executable.as_ref()).await;
        readable.push(executable.clone().into());
        let identity = format!("Node.js {version} at {executable}");
        Ok(Self { executable, readable, modules, identity })
    }

    fn identity(&self) -> &str {
        &self.identity
    }

    fn places(&self) -> (Vec<PathBuf>, Vec<PathBuf>) {
        host::beside(&self.executable, "lib/node_modules/npm", &self.readable)
    }

    fn imports(&self, source: &str) -> Vec<String> {
        let source = Source::new(source, &DIALECT);
        let named = source.tokens.iter().enumerate().filter(|(index, token)| {
            let called = source.before(*index) == "(";
            let word = source.before(index - usize::from(called));
            token.kind == Kind::Literal
                && (word == "import" || word == if called { "require" } else { "from" })
        });
        let packages = named.map(|(_, token)| {
            let parts = if token.unquoted().starts_with('@') { 2 } else { 1 };
            token.unquoted().split('/').take(parts).collect::<Vec<_>>().join("/")
        });
        let is_own = |name: &String| {
            name.is_empty()
                || name.starts_with('.')
                || name.contains(':')
                || self.modules.contains(name)
        };
        packages.filter(|name| !is_own(name)).collect()
    }

    async fn fetch(&self, cx: &Site<'_>, packages: &[Package], folder: &Path) -> Result<()> {
        let name = if cfg!(windows) { "npm.cmd" } else { "npm" };
        let beside = Path::new(&self.executable).with_file_name(name);
        let mut npm = Command::new(if beside.exists() { beside } else { name.into() });
        let path = std::env::var_os("PATH").unwrap_or_default();
        let own = Path::new(&self.executable).parent().map(Path::to_owned);
        npm.env("PATH", std::env::join_paths(own.into_iter().chain(std::env::split_paths(&path)))?);
        std::fs::write(folder.join("package.json"), "{}")?;
        npm.current_dir(folder).args([
            "install",
            "--ignore-scripts",
            "--no-bin-links",
            "--no-audit",
        ]);
        // A dependency that is a git address would be prepared by its own scripts.
        npm.args(["--no-fund", "--fetch-retries=0", "--git=false"]);
        npm.args(cx.registry.map(|registry| format!("--registry={registry}")));
        npm.args(packages.iter().map(|each| match each.import == each.name {
            true => each.pinned("@"),
            false => format!("{}@npm:{}", each.import, each.pinned("@")),
        }));
        host::output(&mut npm).await.map(drop)
    }

    async fn build(&self, cx: &Site<'_>, job: &Job<'_>) -> Result<Built> {
        let completed = syntax::complete(job.starter, job.code, job.tests(), &DIALECT);
        let mut code = completed.preamble + &completed.code;
        let answer = Source::new(&code, &DIALECT);
        let file = if is_module(&answer) { "main.mjs" } else { "main.cjs" };
        let trivial = job.is_trivial(&answer);
        let function = job.entry_point.and_then(|name| answer.function(name));
        let (owner, name) =
            function.map_or((None, job.entry_point), |found| (found.owner, Some(found.name)));
        let mut request = json!({ "file": file, "name": name, "owner": owner });

        let check = self.steps(&["--check", file], (file, &code));
        let env = check.env.clone();
        if let Err(rejected) = cx.compile(check, None, job.limits).await? {
            return Ok(Err(rejected));
        }

        let heap = format!("--max-old-space-size={}", job.limits.memory_mib);
        // Its own stack limit is far below the system's, which recursive answers count on.
        let mut argv = strings![
            self.executable,
            "--v8-pool-size=1",
            "--stack-size=7000",
            format!("--random-seed={}", u32::from(job.seed) + 1),
            heap
        ];
        let spec = reading(self.readable.iter().map(PathBuf::as_path).chain(job.packages));
        let mut artifact = Artifact { env, spec, trivial, ..Artifact::default() };
        let mut before = BLOCKING.to_owned();
        if let Some(folder) = job.packages {
            // Modules, unlike scripts, look for packages nowhere else.
            let packages = json!(folder.join("node_modules"));
            before += &format!("require('fs').symlinkSync({packages}, 'node_modules', 'junction')");
        }
        artifact.files.push(("before.cjs".into(), before.into()));
        argv.push("--require=./before.cjs".into());
        if let Mode::Asserts { tests, secret } = job.mode {
            (request["tests"], request["secret"]) = (tests.into(), secret.to_string().into());
            argv.extend(strings!["--frozen-intrinsics", "--no-warnings"]);
        }
        if let Mode::Script = job.mode {
            argv.push(file.into());
        } else {
            code += EXPOSE;
            artifact.stdin = format!("{request}\n").into();
            artifact.files.push(("harness.cjs".into(), HARNESS.into()));
            argv.push("harness.cjs".into());
        }
        artifact.files.push((file.into(), code.into()));
        Ok(Ok(Artifact { argv, ..artifact }))
    }

    fn syntax_check(&self) -> Option<Steps> {
        Some(self.steps(&["harness.cjs"], ("harness.cjs", HARNESS)))
    }
}

impl Node {
    fn steps(&self, arguments: &[&str], (name, text): (&str, &str)) -> Steps {
        let mut command = strings![self.executable, "--v8-pool-size=1"];
        command.extend(arguments.iter().map(|argument| argument.to_string()));
        // OpenSSL would look for its settings in /etc.
        let env =
            variables([("OPENSSL_CONF", "/dev/null"), ("TZ", "UTC"), ("UV_THREADPOOL_SIZE", "1")]);
        let (files, spec) = (vec![(name.into(), text.into())], reading(&self.readable));
        Steps { files, commands: vec![command], env, spec, stdin: Vec::new() }
    }
}

pub(super) fn portable(job: &Job) -> Portable {
    let completed = syntax::complete(job.starter, job.code, "", &DIALECT);
    let code = completed.preamble + &completed.code;
    let answer = Source::new(&code, &DIALECT);
    // The launcher may be called `main`.
    let file = if is_module(&answer) { "answer.mjs" } else { "answer.cjs" };
    let trivial = job.is_trivial(&answer);
    let launcher =
        format!("const file = '{file}';\n{}", include_str!("harness/javascript/portable.cjs"));
    Portable {
        files: vec![(file, code)],
        trivial,
        out_of_memory: Node::OUT_OF_MEMORY,
        inspect: |run, _| {
            if run.outcome.stderr.starts_with(b"unparsed\n") {
                run.outcome.stderr.drain(.."unparsed\n".len());
                (run.outcome.status, run.compiled, run.trivial) =
                    (Status::CompileError, false, false);
            }
            Ok(())
        },
        ..Portable::new(launcher)
    }
}

fn is_module(answer: &Source) -> bool {
    answer.level(0).any(|index| {
        matches!(answer.at(index), "import" | "export" | "await")
            && answer.tokens[index].leads
            && answer.at(index + 1) != "("
    })
}

/// Templates and regular expressions.
fn literal(text: &str, previous: &str) -> Option<usize> {
    if text.starts_with('`') {
        return Some(quoted(text, true));
    }
    let after_value = previous.ends_with(|c| syntax::is_word_char(c) || ")]\"'`".contains(c));
    if !text.starts_with('/') || after_value && previous != "return" {
        return None;
    }
    let (mut chars, mut in_class) = (text.char_indices().skip(1), false);
    while let Some((index, c)) = chars.next() {
        match c {
            '\\' => drop(chars.next()),
            '[' | ']' => in_class = c == '[',
            '/' if !in_class => return Some(index + 1),
            '\n' => return Some(index),
            _ => {}
        }
    }
    Some(text.len())
}

#[test]
fn no_text_panics() {
    super::tests::survives_nonsense_in(&DIALECT, |_, _, _| ());
}
