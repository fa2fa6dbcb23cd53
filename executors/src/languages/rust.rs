//! Rust, edition 2021, with crates from Cargo.
//!
//! `rustc` is called directly, on libraries that were built before.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use async_trait::async_trait;
use rlcore::{Executor, Json};
use tokio::process::Command;

use crate::judge::Portable;
use crate::language::{
    Artifact, Built, Job, Language, Mode, Package, Rejected, Settings, Site, Steps, cache, host,
    reading, strings, variables,
};
use crate::syntax::{self, Dialect, Edits, Kind, Source, quoted, through};

rlcore::register!(dyn Executor, "rust", Settings<Rust>);

const DIALECT: Dialect = Dialect {
    literal,
    directives: false,
    definer: Some("fn"),
    input_words: &["stdin", "from_raw_fd"],
};

#[rustfmt::skip]
const NO_CRATES: &[&str] = &[
    "std", "core", "alloc", "self", "super", "crate", "str", "char", "bool", "f32", "f64", "clippy",
    "i8", "i16", "i32", "i64", "i128", "isize", "u8", "u16", "u32", "u64", "u128", "usize", "rustfmt",
];

struct Rust {
    sysroot: PathBuf,
    /// Where the standard library's shared object is.
    libraries: String,
    /// For the C compiler, which links.
    path: String,
    identity: String,
}

#[async_trait]
impl Language for Rust {
    const NAMES: &[&str] = &["rust", "rs"];
    const PROGRAMS: &[&str] = &["rustc"];
    const ADVICE: &str = "Rust (with rustup) and a C compiler";
    const HELLO: &str = "fn main() { print!(\"ok\"); }";
    #[rustfmt::skip]
    const COMMON: &[&str] = &[
        "md5@0.7", "itertools@0.13", "rand@0.8", "regex@1", "serde@1", "serde_json@1", "num@0.4",
        "num_bigint=num-bigint@0.4", "num_integer=num-integer@0.1", "num_traits=num-traits@0.2",
        "lazy_static@1", "once_cell@1",
    ];
    const IDLE_PROGRAM: &str = "fn main() {}";
    const OUT_OF_MEMORY: &[&str] = &["memory allocation of"];

    /// It may be rustup's proxy, which reads the home folder to choose a version.
    async fn locate(program: &Path) -> Result<Self> {
        let version = host::output(Command::new(program).arg("--version")).await?;
        let printed =
            host::output(Command::new(program).args(["--print=sysroot", "--print=target-libdir"]))
                .await?;
        let (sysroot, libraries) = printed.trim().split_once('\n').context("it is not rustc")?;
        let path = host::path_with(&host::find(&["cc"]).into_iter().next().unwrap_or_default());
        let identity = format!("{} at {sysroot}", version.trim());
        Ok(Self { sysroot: sysroot.trim().into(), libraries: libraries.into(), path, identity })
    }

    fn identity(&self) -> &str {
        &self.identity
    }

    fn places(&self) -> (Vec<PathBuf>, Vec<PathBuf>) {
        let others = ["lib", "libexec"].map(|part| self.sysroot.join(part));
        let linker = std::env::split_paths(&self.path).next();
        ([self.sysroot.join("bin")].into_iter().chain(linker).collect(), others.into())
    }

    fn imports(&self, source: &str) -> Vec<String> {
        let source = Source::new(source, &DIALECT);
        let mut local: HashSet<_> =
            source.declared(&["mod"]).chain(NO_CRATES.iter().copied()).collect();
        for start in source.find(&["use"]) {
            let end = source
                .level(start)
                .take(64)
                .find(|&index| source.at(index) == ";")
                .unwrap_or(start);
            let root = source.at(start + 1);
            local.extend(source.words(start + 2..end).filter(|word| *word != root));
        }
        let roots = source.tokens.iter().enumerate().filter(|&(index, token)| {
            let leads_path = source.at(index + 1) == "::" && source.at(index + 2) != "<";
            let is_root = matches!(source.before(index), "use" | "crate")
                || leads_path && source.before(index) != "::";
            is_root && token.kind == Kind::Word && token.text.starts_with(char::is_lowercase)
        });
        roots
            .map(|(_, token)| token.text)
            .filter(|root| !local.contains(root))
            .map(Into::into)
            .collect()
    }

    /// Cargo fetches outside the sandbox, and builds inside it: build scripts and macros are code.
    async fn fetch(&self, cx: &Site<'_>, packages: &[Package], folder: &Path) -> Result<()> {
        let manifest = folder.join("Cargo.toml");
        fs::write(&manifest, manifest_of(packages))?;
        fs::write(folder.join("lib.rs"), "")?;
        let mut vendor = Command::new(self.tool("cargo"));
        vendor.current_dir(folder).env("RUSTC", self.tool("rustc"));
        vendor.args(["vendor", "--quiet", "--respect-source-config"]);
        if let Some(registry) = cx.registry {
            vendor.args(replacement("registry", registry));
        }
        host::output(&mut vendor).await?;

        let mut build = strings![self.tool("cargo"), "build", "--release", "--offline", "--quiet"];
        build.extend(strings![
            "--message-format=json-render-diagnostics",
            "--manifest-path",
            manifest.display()
        ]);
        build.extend(replacement("directory", &folder.join("vendor").to_string_lossy()));
        let mut steps = self.steps(build);
        steps.env.insert("RUSTC".into(), self.tool("rustc"));
        let printed = String::from_utf8(cx.prepare(steps, Some(folder)).await?)?;
        let built: Vec<Json> =
            printed.lines().filter_map(|line| serde_json::from_str(line).ok()).collect();
        let mut flags = format!("-Ldependency={}\n", folder.join("target/release/deps").display());
        for package in packages {
            let id = format!("{}@{}", package.name, package.version.as_deref().unwrap_or_default());
            let is_library = |message: &&Json| {
                message["package_id"]
                    .as_str()
                    .is_some_and(|found| found.contains(&format!("#{id}")))
                    && message["target"]["kind"][0] != "custom-build"
            };
            let file = built
                .iter()
                .filter(is_library)
                .filter_map(|message| message["filenames"][0].as_str())
                .next_back();
            flags += &format!(
                "--extern={}={}\n",
                package.import.replace('-', "_"),
                file.with_context(|| format!("`{id}` has no library"))?
            );
        }
        fs::remove_dir_all(folder.join("vendor"))?;
        Ok(fs::write(folder.join("flags"), flags)?)
    }

    async fn build(&self, cx: &Site<'_>, job: &Job<'_>) -> Result<Built> {
        let completed = syntax::complete(job.starter, job.code, job.tests(), &DIALECT);
        let answer = Source::new(&completed.code, &DIALECT);
        let text = match source(job, &answer, &completed.preamble) {
            Ok(text) => text,
            Err(rejected) => return Ok(Err(rejected)),
        };
        let mut steps = self.rustc(strings!["--crate-name=main", "-o", Artifact::PROGRAM], text);
        let command = &mut steps.commands[0];
        command.extend(strings!["-Cstrip=symbols", "--remap-path-prefix=<anon>=main.rs"]);
        command.extend(cfg!(unix).then(|| "-Cprefer-dynamic".into()));
        if !matches!(job.mode, Mode::Script) {
            let folder = self.harness(cx).await?;
            command.push(format!("--extern=temper={}", folder.join("libtemper.rlib").display()));
            steps.spec.readable.push(folder);
        }
        command.extend(job.packages.map(|folder| format!("@{}", folder.join("flags").display())));
        steps.spec.readable.extend(job.packages.map(Into::into));
        let program = cx.compile(steps, Some(Artifact::PROGRAM), job.limits).await?;
        // The compiler calls its input this.
        let program = program
            .map_err(|rejected| Rejected::new(rejected.messages.replace("<anon>", "main.rs")));
        let (env, spec) = (
            variables([("LD_LIBRARY_PATH", &self.libraries)]),
            reading([self.sysroot.join("lib")]),
        );
        let artifact = program.and_then(|program| Artifact::native(program, job.limits));
        Ok(artifact.map(|artifact| Artifact {
            env,
            spec,
            trivial: job.is_trivial(&answer),
            ..artifact
        }))
    }
}

impl Rust {
    fn tool(&self, name: &str) -> String {
        self.sysroot.join("bin").join(name).display().to_string()
    }

    fn steps(&self, command: Vec<String>) -> Steps {
        let spec = reading(["bin", "lib"].map(|part| self.sysroot.join(part)));
        Steps {
            commands: vec![command],
            env: variables([("PATH", &self.path)]),
            spec,
            ..Steps::default()
        }
    }

    fn rustc(&self, arguments: Vec<String>, source: String) -> Steps {
        let mut command = strings![self.tool("rustc"), "-", "--edition=2021", "--cap-lints=allow"];
        // Two units with no optimising between them are the quickest to build.
        command.extend(strings![
            "-Copt-level=2",
            "-Ccodegen-units=2",
            "-Clto=off",
            "--error-format=short"
        ]);
        command.extend(arguments);
        Steps { stdin: source.into(), ..self.steps(command) }
    }

    async fn harness(&self, cx: &Site<'_>) -> Result<PathBuf> {
        let source = include_str!("harness/rust/temper.rs");
        let folder = cx.cache.folder("harness", &[source]);
        let arguments =
            strings!["--crate-name=temper", "--crate-type=rlib", "--out-dir", folder.display()];
        let compile = async {
            cx.prepare(self.rustc(arguments, source.into()), Some(&folder)).await.map(drop)
        };
        cache::fill(&folder, compile).await?;
        Ok(folder)
    }
}

pub(super) fn portable(job: &Job) -> Option<Portable> {
    let completed = syntax::complete(job.starter, job.code, "", &DIALECT);
    let answer = Source::new(&completed.code, &DIALECT);
    // The service may be a worker, which adds a module of that name itself.
    let code =
        source(job, &answer, &completed.preamble).ok()?.replace("temper_starter", "temper_sent");
    let trivial = job.is_trivial(&answer);
    Some(Portable { trivial, out_of_memory: Rust::OUT_OF_MEMORY, ..Portable::new(code) })
}

/// The whole crate.
fn source(job: &Job, answer: &Source, preamble: &str) -> Result<String, Rejected> {
    // In a module, the starter's imports give way to the answer's own.
    let (given, mut imports, mut rest) =
        (Source::new(preamble, &DIALECT), String::new(), Edits::default());
    for start in
        given.level(0).filter(|&index| given.at(index) == "use" && given.before(index) != "pub")
    {
        let end = given.level(start).find(|&index| given.at(index) == ";").unwrap_or(start);
        imports += &format!("pub(crate) {}", &preamble[given.span(start..end + 1)]);
        rest.replace(given.span(start..end + 1), "");
    }
    let starter = format!(
        "mod temper_starter {{ {imports} }} use temper_starter::*; {}",
        rest.apply(preamble)
    );
    let tail = match job.mode {
        Mode::Script => return Ok(format!("{}\n{starter}", answer.text)),
        Mode::Calls { name, arity } => {
            let path = answer.function(name).map_or(name.into(), |found| match found.owner {
                Some(owner) if answer.words(found.parameters).any(|word| word == "self") => {
                    format!("{owner}.{}", found.name)
                }
                Some(owner) => format!("{owner}::{}", found.name),
                None => found.name.into(),
            });
            let arguments: String =
                (0..arity).map(|i| format!("::temper::argument(&given[{i}]),")).collect();
            format!("fn main() {{ ::temper::calls(|given| ::temper::show(&{path}({arguments}))) }}")
        }
        Mode::Asserts { tests, secret } => {
            // It could then pose as the harness, or as the standard library.
            if answer.has(&["crate", "self"]) {
                return Err(Rejected::new("main.rs: error: `extern crate self` cannot be tested"));
            }
            let source = Source::new(tests, &DIALECT);
            let mut types: HashSet<_> = answer.declared(&["struct", "enum", "union"]).collect();
            types.insert("impl");
            if answer.has(&["PartialEq", "<"])
                || answer.has(&["PartialOrd", "<"])
                || answer.has(&["Sub", "<"])
            {
                answer.refuse_own_results(&types, &source)?;
            }
            let is_bare = !source.has(&["#", "[", "test", "]"]) && !source.has(&["fn", "main"]);
            let tests = if is_bare { format!("fn main() {{ {tests}\n; }}") } else { tests.into() };
            let (tests, run) = public(&Source::new(&tests, &DIALECT));
            format!(
                "mod temper_tests {{ use super::*; {tests}\n}}\nfn main() {{ ::temper::tests(&[{run}], {secret}) }}"
            )
        }
    };
    // Contest sites declare it for the answer.
    let lacks_class = answer.has(&["impl", "Solution"]) && !answer.has(&["struct", "Solution"]);
    let class = if lacks_class { "struct Solution;" } else { "" };
    Ok(format!("{}\n{class}\n{starter}\n{tail}", answer.renaming("main", "temper_unused")))
}

/// The tests with their functions made public and its assertions made the real ones, and an
/// expression for each of its tests.
fn public(source: &Source) -> (String, String) {
    let (mut edits, mut tests) = (Edits::default(), String::new());
    let (mut is_test, mut must_panic) = (false, false);
    for (index, token) in source.tokens.iter().enumerate() {
        let parents: Vec<_> =
            std::iter::successors(source.parent(index), |&at| source.parent(at)).collect();
        let is_item = parents.iter().all(|&brace| source.at(brace.wrapping_sub(2)) == "mod");
        let starts = matches!(source.before(index), "" | ";" | "{" | "}" | "]");
        match token.text {
            "#" if source.reads(index + 2, &["cfg", "(", "test"])
                || matches!(source.at(index + 2), "test" | "should_panic") =>
            {
                is_test |= source.at(index + 2) == "test";
                must_panic |= source.at(index + 2) == "should_panic";
                edits.replace(source.span(index..source.skip(index + 1)), "");
            }
            "assert" | "assert_eq" | "assert_ne" | "panic" | "debug_assert" | "debug_assert_eq"
            | "debug_assert_ne" | "vec" | "matches"
                if source.at(index + 1) == "!" && source.before(index) != "::" =>
            {
                let name = token.text.trim_start_matches("debug_");
                edits.replace(token.start..token.end(), format!(" ::std::{name}"));
            }
            "mod" | "fn" if is_item && starts => {
                edits.insert(token.start, "pub(crate) ");
            }
            _ => {}
        }
        if token.text == "fn" && is_item && (is_test || source.at(index + 1) == "main") {
            let modules: String =
                parents.iter().rev().map(|&brace| format!("{}::", source.before(brace))).collect();
            tests += &format!("(temper_tests::{modules}{}, {must_panic}),", source.at(index + 1));
            (is_test, must_panic) = (false, false);
        }
    }
    (edits.apply(source.text), tests)
}

fn manifest_of(packages: &[Package]) -> String {
    let mut text = "[workspace]\nresolver = '3'\n[package]\nname = 'packages'\nedition = '2021'\n\
        [lib]\npath = 'lib.rs'\n[profile.release]\nopt-level = 2\n[dependencies]\n"
        .to_owned();
    for Package { name, version, import } in packages {
        let (version, features) =
            (version.as_deref().unwrap_or("*"), if name == "serde" { "'derive'" } else { "" });
        text += &format!(
            "'{import}' = {{ package = '{name}', version = '{version}', features = [{features}] }}\n"
        );
    }
    text
}

/// Cargo's flags to take crates from a `registry` or a `directory`.
fn replacement(kind: &str, place: &str) -> Vec<String> {
    let source = format!("--config=source.temper.{kind}={}", Json::from(place));
    strings!["--config=source.crates-io.replace-with='temper'", source]
}

/// Raw strings, strings over several lines, and lifetimes.
fn literal(text: &str, _: &str) -> Option<usize> {
    if let Some(rest) = text.strip_prefix('\'') {
        let is_char = rest.starts_with('\\') || rest.chars().nth(1) == Some('\'');
        return (!is_char)
            .then(|| 1 + rest.find(|c| !syntax::is_word_char(c)).unwrap_or(rest.len()));
    }
    let raw = text.strip_prefix("br").or_else(|| text.strip_prefix('r'));
    match raw.map(|rest| (rest, rest.trim_start_matches('#'))) {
        Some((rest, string)) if string.starts_with('"') => {
            let hashes = &rest[..rest.len() - string.len()];
            Some(through(text, text.len() - string.len() + 1, &format!("\"{hashes}")))
        }
        _ => text.starts_with('"').then(|| quoted(text, true)),
    }
}

#[test]
fn no_text_panics() {
    super::tests::survives_nonsense_in(&DIALECT, |job, answer, preamble| {
        let _ = source(job, answer, preamble);
    });
}
