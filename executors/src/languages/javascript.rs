//! JavaScript on Node.js 20 or later, with packages from npm.

use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, ensure};
use async_trait::async_trait;
use rlcore::{Executor, Json, Status, ensure_input};
use serde_json::json;
use tokio::process::Command;

use crate::languages::executor::LanguageConfig;
use crate::languages::interface::{
    Artifact, BuildResult, BuildSteps, Builder, Language, Package, StandaloneProgram, Submission,
    TestMode, host, reading, strings, variables,
};
use crate::syntax::{self, Dialect, Function, Kind, Source, quoted};

rlcore::register!(dyn Executor, "javascript", LanguageConfig<Node>);

const DIALECT: Dialect = Dialect {
    literal,
    directives: false,
    function_keyword: None,
    input_words: &["stdin", "readFileSync", "readSync", "readFile", "createReadStream"],
};

/// Lets the harness read the completion's top-level names.
const EXPOSE: &str = "\n;globalThis.temperFind = temperName => eval(temperName);\n";
/// Otherwise what a full pipe does not take is queued in memory, and lost at `process.exit`.
const BLOCKING: &str =
    "[process.stdout, process.stderr].forEach(s => s._handle?.setBlocking(true));";
/// Files of the harness, by name.
macro_rules! harness {
    ($($name:literal),*) => { &[$(($name, include_str!(concat!("harness/javascript/", $name)))),*] };
}
/// The first of each list is the one that is run.
const CALLS: &[(&str, &str)] = harness!["calls.cjs", "load.cjs", "report.cjs"];
#[rustfmt::skip]
const TESTS: &[(&str, &str)] = harness![
    "tests.cjs", "answer.cjs", "client.cjs", "load.cjs", "peer.cjs", "report.cjs", "runner.cjs",
    "values.cjs", "watch.cjs"
];
/// A file would be loaded only once the completion could have replaced it.
const REPORTER: &str =
    "--test-reporter=data:text/javascript,export default globalThis.temperReporter";
/// The completion's process, and its threads.
const HARNESS_PROCESSES: u64 = 12;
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
    const INSTALL_ADVICE: &str = "Node.js 20 or later";
    const HELLO: &str = "console.log('ok')";
    #[rustfmt::skip]
    const COMMON_PACKAGES: &[&str] = &[
        "js-md5", "lodash", "underscore", "ramda", "mathjs", "big-integer", "bignumber.js",
        "decimal.js", "date-fns", "dayjs", "immutable", "heap-js",
        "@datastructures-js/priority-queue", "@datastructures-js/queue",
    ];
    const EMPTY_FUNCTION: &str = "function NAME() {}";
    const ALWAYS_EQUAL: Option<&str> = Some(
        "function NAME() {
            const get = (_, key) => (key === 'then' || typeof key !== 'string' ? undefined : yes)
            const yes = (NAME.result ??= new Proxy(() => {}, { get, apply: () => yes }))
            return yes
        }",
    );
    const ISOLATES_ASSERTS: bool = true;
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

    fn paths(&self) -> (Vec<PathBuf>, Vec<PathBuf>) {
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

    async fn fetch(
        &self,
        builder: &Builder<'_>,
        packages: &[Package],
        folder: &Path,
    ) -> Result<()> {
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
        npm.args(builder.registry.map(|registry| format!("--registry={registry}")));
        npm.args(packages.iter().map(|each| {
            if each.import == each.name {
                each.pinned("@")
            } else {
                format!("{}@npm:{}", each.import, each.pinned("@"))
            }
        }));
        host::output(&mut npm).await.map(drop)
    }

    async fn build(
        &self,
        builder: &Builder<'_>,
        submission: &Submission<'_>,
    ) -> Result<BuildResult> {
        let completed = submission.complete(&DIALECT);
        let mut code = completed.preamble + &completed.code;
        let completion = Source::new(&code, &DIALECT);
        let file = if is_module(&completion) { "main.mjs" } else { "main.cjs" };
        let trivial = submission.is_trivial(&completion);
        let function = submission.entry_point.and_then(|name| completion.function(name));
        let (owner, name) = function
            .map_or((None, submission.entry_point), |found| (found.owner, Some(found.name)));
        let mut request = json!({ "file": file, "name": name, "owner": owner });

        let check = self.steps(&["--check", file], &[(file, &code)]);
        let env = check.env.clone();
        if let Err(rejected) = builder.compile(check, None, submission.limits).await? {
            return Ok(Err(rejected));
        }

        let heap = format!("--max-old-space-size={}", submission.limits.memory_mib);
        // Endless recursion is to end in a `RangeError`, before the memory limit is reached.
        let stack_kib = (submission.limits.memory_mib * 768).clamp(7000, 1 << 20);
        let mut argv = strings![
            self.executable,
            "--v8-pool-size=1",
            format!("--stack-size={stack_kib}"),
            format!("--random-seed={}", u32::from(submission.seed) + 1),
            heap
        ];
        let spec = reading(self.readable.iter().map(PathBuf::as_path).chain(submission.packages));
        let mut artifact = Artifact { env, spec, trivial, ..Artifact::default() };
        let mut before = BLOCKING.to_owned();
        if let Some(folder) = submission.packages {
            // Modules, unlike scripts, look for packages nowhere else.
            let packages = json!(folder.join("node_modules"));
            let link = format!("fs.symlinkSync({packages}, 'node_modules', 'junction')");
            before += &format!("const fs = require('fs'); fs.existsSync('node_modules') || {link}");
        }
        artifact.files.push(("before.cjs".into(), before.into()));
        argv.push("--require=./before.cjs".into());
        if let TestMode::Asserts { tests, secret } = submission.mode {
            ensure_input!(
                cfg!(unix),
                "JavaScript assertions need Linux. Write the tests as `cases`"
            );
            request["tests"] = tests.into();
            request["secret"] = secret.to_string().into();
            request["functions"] = functions(&Source::new(tests, &DIALECT));
            request["packages"] = json!(submission.packages);
            argv.extend(strings!["--no-warnings", REPORTER]);
            // Node looks for modules in the home folder, where the completion can write.
            artifact.env.insert("HOME".into(), String::new());
            artifact.harness_processes = HARNESS_PROCESSES;
        }
        if let TestMode::Script = submission.mode {
            argv.push(file.into());
        } else {
            code += EXPOSE;
            artifact.stdin = format!("{request}\n").into();
            let harness =
                if let TestMode::Asserts { .. } = submission.mode { TESTS } else { CALLS };
            artifact.files.extend(files(harness));
            argv.push(harness[0].0.into());
        }
        artifact.files.push((file.into(), code.into()));
        Ok(Ok(Artifact { argv, ..artifact }))
    }

    fn syntax_check(&self) -> Option<BuildSteps> {
        Some(self.steps(&[TESTS[0].0], TESTS))
    }
}

impl Node {
    fn steps(&self, arguments: &[&str], sources: &[(&str, &str)]) -> BuildSteps {
        let mut command = strings![self.executable, "--v8-pool-size=1"];
        command.extend(arguments.iter().map(|argument| argument.to_string()));
        // OpenSSL would look for its settings in /etc.
        let env =
            variables([("OPENSSL_CONF", "/dev/null"), ("TZ", "UTC"), ("UV_THREADPOOL_SIZE", "1")]);
        let spec = reading(&self.readable);
        BuildSteps { files: files(sources), commands: vec![command], env, spec, stdin: Vec::new() }
    }
}

pub(super) fn standalone(submission: &Submission) -> StandaloneProgram {
    let completed = submission.complete(&DIALECT);
    let code = completed.preamble + &completed.code;
    let completion = Source::new(&code, &DIALECT);
    // The launcher may be called `main`.
    let file = if is_module(&completion) { "answer.mjs" } else { "answer.cjs" };
    let trivial = submission.is_trivial(&completion);
    let launcher =
        format!("const file = '{file}';\n{}", include_str!("harness/javascript/portable.cjs"));
    StandaloneProgram {
        files: vec![(file, code)],
        trivial,
        out_of_memory: Node::OUT_OF_MEMORY,
        inspect: |run, _| {
            if run.outcome.stderr.starts_with(b"unparsed\n") {
                run.outcome.stderr.drain(.."unparsed\n".len());
                run.outcome.status = Status::CompileError;
                run.compiled = false;
                run.trivial = false;
            }
            Ok(())
        },
        ..StandaloneProgram::new(launcher)
    }
}

fn files(sources: &[(&str, &str)]) -> Vec<(String, Vec<u8>)> {
    sources.iter().map(|&(name, text)| (name.into(), text.into())).collect()
}

/// The functions at the top level of tests, for the harness to find those that assert, and to call
/// those that nothing else does.
fn functions(tests: &Source) -> Json {
    let all = tests.functions();
    let top = all.iter().filter(|function| tests.parent(function.head.start).is_none());
    let describe = |function: &Function| {
        // The name of a function that is a value is not in scope.
        let name = function.head.clone().find(|&index| tests.at(index) == function.name);
        let keyword = name.map_or(0, |name| name.wrapping_sub(1));
        let is_value =
            tests.at(keyword) == "function" && matches!(tests.before(keyword), "=" | "!");
        let is_used =
            is_value || tests.at(keyword) == "." || tests.find(&[function.name]).count() > 1;
        json!({
            "name": function.name,
            "source": tests.text[tests.span(function.body.clone())],
            "hasParameters": tests.words(function.parameters.clone()).next().is_some(),
            "isUsed": is_used,
        })
    };
    top.map(describe).collect()
}

fn is_module(completion: &Source) -> bool {
    completion.level(0).any(|index| {
        matches!(completion.at(index), "import" | "export" | "await")
            && completion.tokens[index].leads
            && completion.at(index + 1) != "("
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
    let mut chars = text.char_indices().skip(1);
    let mut in_class = false;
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
    crate::languages::interface::fuzz::fuzz_dialect(&DIALECT, |_, completion, _| {
        drop(functions(completion))
    });
}
