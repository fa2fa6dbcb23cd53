//! Python 3.10 or later, with packages from pip.
//!
//! Nothing is compiled ahead. Each run is one interpreter with a harness, which inspects the
//! completion and reports on it before any of the completion runs.

mod assertions;

use std::marker::PhantomData;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, bail, ensure};
use async_trait::async_trait;
use rlcore::text::tail;
use rlcore::{Context, Executor, Limits, Plugin, Status, bad_input};
use serde::{Deserialize, Serialize};
use tokio::process::Command;

use crate::judge::{Run, describe, excerpt};
use crate::languages::executor::{LanguageConfig, Packages};
use crate::languages::interface::{
    Artifact, BuildResult, BuildSteps, Builder, Language, Package, StandaloneProgram, Submission,
    TestMode, cache, host, reading, strings, variables,
};
use crate::syntax::is_word_char;

macro_rules! module {
    ($name:literal) => {
        ($name, include_str!(concat!("../harness/python/", $name, ".py")))
    };
}

const TRIVIAL: (&str, &str) = module!("temper_trivial");
const COMPLETION: (&str, &str) = module!("temper_completion");
const FORKS: (&str, &str) = module!("temper_forks");
const PLAIN: (&str, &str) = module!("temper_plain");
const VALUES: (&str, &str) = module!("temper_values");
const PROXY: (&str, &str) = module!("temper_proxy");
const EVALPLUS: (&str, &str) = module!("temper_evalplus");

/// The file that the harness runs before the completion, if it is there.
const PREAMBLE: &str = "preamble.py";

/// What the harness can do, as an index of [`BUNDLES`].
#[derive(Clone, Copy)]
enum Bundle {
    Script,
    Calls,
    Asserts,
    /// Records what the reference of an EvalPlus task gives.
    Reference,
}

/// The modules of each [`Bundle`], each after those that it imports.
const BUNDLES: [&[(&str, &str)]; 4] = [
    &[FORKS, TRIVIAL, COMPLETION, module!("temper_script")],
    &[FORKS, TRIVIAL, COMPLETION, PLAIN, module!("temper_calls")],
    &[
        FORKS,
        TRIVIAL,
        COMPLETION,
        PLAIN,
        VALUES,
        PROXY,
        EVALPLUS,
        module!("temper_codec"),
        module!("temper_peer"),
        module!("temper_operations"),
        module!("temper_patches"),
        module!("temper_solution"),
        module!("temper_reporter"),
        module!("temper_runner"),
        module!("temper_pytest"),
        #[cfg(windows)]
        module!("temper_windows"),
        module!("temper_asserts"),
    ],
    &[PLAIN, VALUES, PROXY, EVALPLUS],
];

/// The `executors.python` table.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct PythonConfig {
    /// Python 3.10 or later: a path, or a name on `PATH`.
    pub interpreter: PathBuf,
    /// Where packages and build caches are kept. If unset, `temper/executors` in the user's cache
    /// folder.
    pub cache: Option<PathBuf>,
    /// What completions may import.
    pub packages: Packages,
}

rlcore::register!(dyn Executor, "python", PythonConfig);

/// What `locate.py` prints, and more.
#[derive(Deserialize)]
struct Python {
    version: (u32, u32, u32),
    executable: String,
    readable: Vec<PathBuf>,
    /// Of the standard library.
    modules: Vec<String>,
    /// As it was named. That may be a virtual environment, which has pip where its base does not.
    #[serde(skip)]
    program: PathBuf,
    #[serde(skip)]
    identity: String,
}

impl PythonConfig {
    /// Builds the executor, which looks for its interpreter when it is first used.
    pub fn init(self) -> Box<dyn Executor> {
        let Self { interpreter, cache, packages } = self;
        let toolchain = Some(interpreter).filter(|name| *name != Self::default().interpreter);
        LanguageConfig::<Python> { toolchain, cache, packages, language: PhantomData }.init()
    }
}

impl Default for PythonConfig {
    fn default() -> Self {
        Self { interpreter: "python3".into(), cache: None, packages: Packages::default() }
    }
}

impl Plugin<dyn Executor> for PythonConfig {
    fn check(&mut self) -> Result<()> {
        self.packages.check()
    }

    fn build(self, _: &Context) -> Result<Box<dyn Executor>> {
        Ok(self.init())
    }
}

#[async_trait]
impl Language for Python {
    const NAMES: &[&str] = &["python", "py", "python3"];
    const PROGRAMS: &[&str] = &[
        "python3",
        "python",
        "python3.14",
        "python3.13",
        "python3.12",
        "python3.11",
        "python3.10",
    ];
    const TOOLCHAIN_KEY: &str = "interpreter";
    const INSTALL_ADVICE: &str = "Python 3.10 or later (`apt install python3`)";
    // These two are extension modules in most builds, so they show that libraries load.
    const HELLO: &str = "import _json, math\nprint('ok')";
    #[rustfmt::skip]
    const COMMON_PACKAGES: &[&str] = &[
        "sortedcontainers", "more_itertools=more-itertools", "numpy", "scipy", "pandas", "sympy",
        "mpmath", "networkx", "regex", "dateutil=python-dateutil", "yaml=PyYAML", "PIL=Pillow",
        "bs4=beautifulsoup4", "sklearn=scikit-learn", "cv2=opencv-python-headless", "pytest",
    ];
    const EMPTY_FUNCTION: &str = "def NAME(*_, **__): pass";
    const ALWAYS_EQUAL: Option<&str> = Some(
        "class NAME:
    def __init__(self, *_, **__): pass
    def __call__(self, *_, **__): return self
    def __getattr__(self, name): return super().__getattribute__(name) if name[0] == '_' else self
    __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = __contains__ = lambda *_: True
    __add__ = __sub__ = __mul__ = __rmul__ = __truediv__ = __matmul__ = __pow__ = __call__
    __neg__ = __abs__ = __and__ = __or__ = __call__
    __hash__ = lambda _: 0",
    );
    const ISOLATES_ASSERTS: bool = true;
    const HAS_LITERAL_ASSERTS: bool = true;
    const OUT_OF_MEMORY: &[&str] = &["MemoryError"];

    /// It may be a shim that reads the home folder to choose a version.
    async fn locate(program: &Path) -> Result<Self> {
        let probe = ["-E", "-S", "-c", include_str!("../harness/python/locate.py")];
        let printed = host::output(Command::new(program).args(probe)).await?;
        let found: Self = serde_json::from_str(&printed).ok().context("it is not Python")?;
        let (major, minor, patch) = found.version;
        ensure!(found.version >= (3, 10, 0), "it is Python {major}.{minor}");
        let identity = format!("Python {major}.{minor}.{patch} at {}", found.executable);
        Ok(Self { program: program.into(), identity, ..found })
    }

    fn identity(&self) -> &str {
        &self.identity
    }

    fn paths(&self) -> (Vec<PathBuf>, Vec<PathBuf>) {
        host::beside(&self.executable, "include", &self.readable)
    }

    fn imports(&self, source: &str) -> Vec<String> {
        // Every other piece is a long string.
        let code = source.split("\"\"\"").step_by(2).flat_map(|part| part.split("'''").step_by(2));
        let lines = code.flat_map(str::lines).filter_map(|line| line.split('#').next());
        let statements = lines.flat_map(|line| line.split([';', ':'])).map(str::trim_start);
        let lists = statements.filter_map(|statement| match statement.strip_prefix("from ") {
            Some(rest) => Some(rest.split_once(" import")?.0),
            None => statement.strip_prefix("import "),
        });
        let names = lists.flat_map(|list| list.split(','));
        let roots = names.filter_map(|name| name.trim().split(|c| !is_word_char(c)).next());
        let is_foreign = |root: &&str| {
            let is_ours = matches!(*root, "" | "solution" | "temper_evalplus");
            !is_ours && self.modules.iter().all(|own| own != root)
        };
        let runner = assertions::need_pytest(source).then_some("pytest");
        roots.filter(is_foreign).chain(runner).map(Into::into).collect()
    }

    /// Wheels only, since building from source runs the package's code.
    async fn fetch(
        &self,
        builder: &Builder<'_>,
        packages: &[Package],
        folder: &Path,
    ) -> Result<()> {
        let mut pip = Command::new(&self.program);
        let run = "import runpy; runpy.run_module('pip', run_name='__main__', alter_sys=True)";
        pip.args(["-c", &with_safe_path(run), "install", "--quiet", "--no-input", "--retries=2"]);
        pip.args(["--only-binary=:all:", "--disable-pip-version-check", "--target"]).arg(folder);
        pip.args(builder.registry.map(|index| format!("--index-url={index}")));
        pip.args(packages.iter().map(|package| package.pinned("==")));
        host::output(&mut pip).await.map(drop)
    }

    async fn copy_installed(
        &self,
        builder: &Builder<'_>,
        packages: &[Package],
        folder: &Path,
    ) -> Result<()> {
        let script = with_safe_path(include_str!("../harness/python/copy_installed.py"));
        let mut copy = Command::new(&self.program);
        copy.args(["-c", &script]).arg(folder);
        host::output(copy.args(packages.iter().map(|package| package.pinned("==")))).await?;
        // A package of conda's or of the system's may need libraries that are not its own.
        let mut argv = self.argv("[__import__(name) for name in sys.argv[1:]]");
        argv.extend(packages.iter().map(|package| package.import.clone()));
        let mut steps = self.steps(argv);
        steps.spec.readable.push(folder.into());
        steps.env = variables([("PYTHONPATH", &folder.to_string_lossy())]);
        builder.prepare(steps, None).await.map(drop)
    }

    fn whole_program(program: &rlcore::Program<'_>) -> String {
        let (_, code) = complete(program.starter.unwrap_or(""), program.entry_point, program.code);
        program.preamble.map(|preamble| format!("{preamble}\n{code}")).unwrap_or(code)
    }

    async fn build(
        &self,
        builder: &Builder<'_>,
        submission: &Submission<'_>,
    ) -> Result<BuildResult> {
        let (given, code) = complete(
            submission.starter.unwrap_or_default(),
            submission.entry_point,
            submission.code,
        );
        let (bundle, stdin) = match submission.mode {
            TestMode::Script => (Bundle::Script, String::new()),
            TestMode::Calls { name, .. } => (Bundle::Calls, format!("{name}\n")),
            TestMode::Asserts { secret, .. } => {
                (Bundle::Asserts, self.request(builder, submission, given, secret).await?)
            }
        };
        let harness = self.bundles(builder).await?;
        let mut files = vec![("main.py".into(), code.into())];
        files.extend(submission.preamble.map(|preamble| (PREAMBLE.into(), preamble.into())));
        let mut env = variables([("PYTHONHASHSEED", &submission.seed.to_string()), ("TZ", "UTC0")]);
        if let Some(folder) = submission.packages {
            let path = folder.to_string_lossy();
            // Numerical libraries would start a thread for each core of the machine.
            let threads = ["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"].map(|name| (name, "1"));
            env.extend(variables([("PYTHONPATH", &path), threads[0], threads[1]]));
        }
        Ok(Ok(Artifact {
            files,
            argv: self.harness_argv(&harness, bundle),
            // Each set of packages would keep a server of its own.
            forkable: submission.packages.is_none(),
            env,
            spec: reading(
                self.readable
                    .iter()
                    .chain([&harness])
                    .map(PathBuf::as_path)
                    .chain(submission.packages),
            ),
            stdin: stdin.into(),
            // The tests have a process of their own.
            harness_processes: matches!(submission.mode, TestMode::Asserts { .. }).into(),
            trivial: false,
            shares_process: false,
        }))
    }

    /// Takes the harness's report out of stderr.
    fn inspect(run: &mut Run, limits: &Limits) -> Result<()> {
        let outcome = &mut run.outcome;
        let limited =
            run.error.is_empty() && !matches!(outcome.status, Status::Ok | Status::RuntimeError);
        // Python 3.13 warns so where it may not resolve its own path, as in an AppContainer.
        while cfg!(windows) && outcome.stderr.starts_with(b"Failed to find real location of ") {
            let end = outcome.stderr.iter().position(|&byte| byte == b'\n');
            outcome.stderr.drain(..end.map_or(outcome.stderr.len(), |end| end + 1));
        }
        // The harness writes this before it reads the completion, so a failure up to here is ours.
        if !take_line(&mut outcome.stderr, "started") && !limited {
            bail!(
                "Python {} before it reached the completion. Is `limits.memory_mib` ({}) too \
                 low?\n{}",
                describe(outcome, limits),
                limits.memory_mib,
                tail(&outcome.stderr)
            );
        }
        if take_line(&mut outcome.stderr, "broken tests") {
            let error = String::from_utf8_lossy(&outcome.stderr);
            return Err(bad_input!("the task's tests are not valid Python: {}", excerpt(&error)));
        }
        run.trivial = take_line(&mut outcome.stderr, "trivial");
        run.compiled = run.trivial || take_line(&mut outcome.stderr, "attempt");
        if !run.compiled && !limited {
            outcome.status = Status::CompileError;
        }
        // A traceback ends with its exception.
        let stderr = String::from_utf8_lossy(&outcome.stderr);
        let last = stderr.trim_end().lines().last().filter(|_| outcome.exit_code == Some(1));
        run.error = excerpt(last.unwrap_or_default());
        Ok(())
    }

    fn syntax_check(&self) -> Option<BuildSteps> {
        Some(self.steps(self.argv(include_str!("../harness/python/syntax.py"))))
    }
}

impl Python {
    /// The folder of the harness's bytecode. Compiling that costs as much as starting Python.
    async fn bundles(&self, builder: &Builder<'_>) -> Result<PathBuf> {
        let sources: Vec<_> =
            BUNDLES.iter().flat_map(|bundle| bundle.iter().map(|module| module.1)).collect();
        let folder = builder.cache_folder("harness", &sources);
        let compile = async {
            let mut argv = self.argv(include_str!("../harness/python/bundle.py"));
            argv.push(folder.display().to_string());
            let steps = BuildSteps { stdin: serde_json::to_vec(&BUNDLES)?, ..self.steps(argv) };
            builder.prepare(steps, Some(&folder)).await.map(drop)
        };
        cache::fill(&folder, compile).await?;
        Ok(folder)
    }

    fn harness_argv(&self, bundles: &Path, bundle: Bundle) -> Vec<String> {
        let mut argv = self.argv(include_str!("../harness/python/boot.py"));
        argv.push(bundles.join((bundle as usize).to_string()).display().to_string());
        argv
    }

    /// Runs `source` with only the standard library on its path.
    fn argv(&self, source: &str) -> Vec<String> {
        // Not `-I`, which would ignore the hash seed.
        let source = with_safe_path(source);
        strings![self.executable, "-S", "-B", "-Xutf8", "-Xint_max_str_digits=0", "-c", source]
    }

    fn steps(&self, argv: Vec<String>) -> BuildSteps {
        BuildSteps { commands: vec![argv], spec: reading(&self.readable), ..BuildSteps::default() }
    }
}

/// A program for `-c` that imports nothing from the working folder. Python 3.10 lacks `-P`.
fn with_safe_path(source: &str) -> String {
    format!("import sys; sys.path[:] = filter(None, sys.path); {source}")
}

/// `None` for assertions, whose secret only a sandbox of ours keeps from the completion.
pub(super) fn standalone(submission: &Submission) -> Option<StandaloneProgram> {
    let (bundle, stdin) = match submission.mode {
        TestMode::Script => (Bundle::Script, String::new()),
        TestMode::Calls { name, .. } => (Bundle::Calls, format!("{name}\n")),
        TestMode::Asserts { .. } => return None,
    };
    let modules: Vec<_> =
        BUNDLES[bundle as usize].iter().filter(|module| **module != FORKS).collect();
    let mut files = vec![
        (
            "answer.py",
            complete(
                submission.starter.unwrap_or_default(),
                submission.entry_point,
                submission.code,
            )
            .1,
        ),
        ("harness.json", serde_json::to_string(&modules).ok()?),
        ("portable.py", include_str!("../harness/python/portable.py").into()),
    ];
    files.extend(submission.preamble.map(|preamble| (PREAMBLE, preamble.into())));
    // The hash seed is read only when an interpreter starts.
    let launcher = format!(
        "import os, sys\n\
         os.environ.update(PYTHONHASHSEED='{}', TZ='UTC0')\n\
         os.environ.update(OMP_NUM_THREADS='1', OPENBLAS_NUM_THREADS='1')\n\
         flags = ['-B', '-Xutf8', '-Xint_max_str_digits=0']\n\
         os.execv(sys.executable, [sys.executable, *flags, 'portable.py'])\n",
        submission.seed
    );
    let out_of_memory = Python::OUT_OF_MEMORY;
    let inspect = Python::inspect;
    Some(StandaloneProgram {
        files,
        stdin,
        out_of_memory,
        inspect,
        ..StandaloneProgram::new(launcher)
    })
}

/// What the starter has before its function, and the whole program. A completion that defines that
/// function replaces it. Any other is its body.
fn complete<'a>(starter: &'a str, entry_point: Option<&str>, code: &str) -> (&'a str, String) {
    if starter.is_empty() {
        return ("", code.into());
    }
    let start_of = |text: &str, head: &str| format!("\n{text}").rfind(&format!("\n{head}"));
    // A method is replaced with its class.
    let last = start_of(starter, "def ").max(start_of(starter, "class "));
    let last = last.and_then(|start| starter[start..].split(|c| !is_word_char(c)).nth(1));
    let definition = |text, name| {
        let heads = ["def {}(", "def {} (", "def {}[", "{} = ", "class {}:", "class {}("];
        heads.iter().find_map(|head| start_of(text, &head.replace("{}", name)))
    };
    let names = || entry_point.into_iter().chain(last);
    let found = names().find_map(|name| Some((name, definition(starter, name)?)));
    let (name, start) = found.unwrap_or((entry_point.unwrap_or_default(), starter.len()));
    let given = &starter[..start];
    if [name].into_iter().chain(entry_point).any(|name| definition(code, name).is_some()) {
        let (first, rest): (Vec<_>, Vec<_>) =
            code.lines().partition(|line| line.starts_with("from __future__ "));
        return (given, [&first[..], &[given], &rest[..]].concat().join("\n"));
    }
    if code.trim_start_matches(['\r', '\n']).starts_with([' ', '\t']) {
        return (given, format!("{starter}\n{code}"));
    }
    let last = starter.lines().rfind(|line| !line.trim().is_empty()).unwrap_or_default();
    let margin = &last[..last.len() - last.trim_start().len()];
    let margin = format!("{margin}{}", if last.trim_end().ends_with(':') { "    " } else { "" });
    (given, code.lines().fold(starter.into(), |text, line| text + "\n" + &margin + line))
}

/// Removes the first line of `stream`, if it is `line`.
fn take_line(stream: &mut Vec<u8>, line: &str) -> bool {
    let found = stream.strip_prefix(line.as_bytes()).is_some_and(|rest| rest.starts_with(b"\n"));
    if found {
        stream.drain(..=line.len());
    }
    found
}

#[test]
fn no_text_panics() {
    crate::languages::interface::fuzz::fuzz_submissions(|submission| {
        complete(submission.starter.unwrap_or_default(), None, submission.code);
    });
}
