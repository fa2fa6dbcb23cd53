//! Rust, edition 2021, with crates from Cargo.
//!
//! `rustc` is called directly, on libraries that were built before.

mod source;

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use async_trait::async_trait;
use rlcore::{Executor, Json};
use tokio::process::Command;

use self::source::source;
use crate::languages::executor::LanguageConfig;
use crate::languages::interface::{
    Artifact, BuildResult, BuildSteps, Builder, Language, Package, Part, Rejected,
    StandaloneProgram, Stubs, Submission, TestMode, cache, host, reading, strings, variables,
};
use crate::syntax::{self, Dialect, Kind, Source, quoted, through};

rlcore::register!(dyn Executor, "rust", LanguageConfig<Rust>);

const DIALECT: Dialect = Dialect {
    literal,
    directives: false,
    function_keyword: Some("fn"),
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
    const INSTALL_ADVICE: &str = "Rust 1.77 or later (with rustup) and a C compiler";
    const HELLO: &str = "fn main() { print!(\"ok\"); }";
    #[rustfmt::skip]
    const COMMON_PACKAGES: &[&str] = &[
        "md5@0.7", "itertools@0.13", "rand@0.8", "regex@1", "serde@1", "serde_json@1", "num@0.4",
        "num_bigint=num-bigint@0.4", "num_integer=num-integer@0.1", "num_traits=num-traits@0.2",
        "lazy_static@1", "once_cell@1",
    ];
    const EMPTY_PROGRAM: &str = "fn main() {}";
    const OUT_OF_MEMORY: &[&str] = &["memory allocation of"];
    const STUBS: Option<Stubs> = Some(source::STUBS);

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

    fn paths(&self) -> (Vec<PathBuf>, Vec<PathBuf>) {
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
    async fn fetch(
        &self,
        builder: &Builder<'_>,
        packages: &[Package],
        folder: &Path,
    ) -> Result<()> {
        let manifest = folder.join("Cargo.toml");
        fs::write(&manifest, manifest_of(packages))?;
        fs::write(folder.join("lib.rs"), "")?;
        let mut vendor = Command::new(self.tool("cargo"));
        vendor.current_dir(folder).env("RUSTC", self.tool("rustc"));
        vendor.args(["vendor", "--quiet", "--respect-source-config"]);
        if let Some(registry) = builder.registry {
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
        let printed = String::from_utf8(builder.prepare(steps, Some(folder)).await?)?;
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
                file.with_context(|| format!(
                    "`{id}` has no library, or cargo is older than 1.77"
                ))?
            );
        }
        fs::remove_dir_all(folder.join("vendor"))?;
        Ok(fs::write(folder.join("flags"), flags)?)
    }

    async fn build(
        &self,
        builder: &Builder<'_>,
        submission: &Submission<'_>,
    ) -> Result<BuildResult> {
        let completed = submission.complete(&DIALECT);
        let completion = Source::new(&completed.code, &DIALECT);
        let text = match source(submission, &completion, &completed.preamble) {
            Ok(text) => text,
            Err(rejected) => return Ok(Err(rejected)),
        };
        let mut steps = self.rustc(strings!["--crate-name=main", "-o", Artifact::PROGRAM], text);
        let command = &mut steps.commands[0];
        command.extend(strings!["-Cstrip=symbols", "--remap-path-prefix=<anon>=main.rs"]);
        command.extend(cfg!(unix).then(|| "-Cprefer-dynamic".into()));
        if let Part::Tests = submission.part {
            // They run for less time than optimising them would take.
            command.extend(strings!["-Copt-level=0", "-Cdebug-assertions=off"]);
        }
        if !matches!(submission.mode, TestMode::Script) {
            let folder = self.harness(builder).await?;
            command.push(format!("--extern=temper={}", folder.join("libtemper.rlib").display()));
            steps.spec.readable.push(folder);
        }
        command.extend(
            submission.packages.map(|folder| format!("@{}", folder.join("flags").display())),
        );
        steps.spec.readable.extend(submission.packages.map(Into::into));
        let program = builder.compile(steps, Some(Artifact::PROGRAM), submission.limits).await?;
        // The compiler calls its input this.
        let program = program
            .map_err(|rejected| Rejected::new(rejected.messages.replace("<anon>", "main.rs")));
        let env = variables([("LD_LIBRARY_PATH", &self.libraries)]);
        let spec = reading([self.sysroot.join("lib")]);
        let artifact = program.and_then(|program| Artifact::native(program, submission.limits));
        Ok(artifact.map(|artifact| Artifact {
            env,
            spec,
            trivial: submission.is_trivial(&completion),
            ..artifact
        }))
    }
}

impl Rust {
    fn tool(&self, name: &str) -> String {
        self.sysroot.join("bin").join(name).display().to_string()
    }

    fn steps(&self, command: Vec<String>) -> BuildSteps {
        let spec = reading(["bin", "lib"].map(|part| self.sysroot.join(part)));
        BuildSteps {
            commands: vec![command],
            env: variables([("PATH", &self.path)]),
            spec,
            ..BuildSteps::default()
        }
    }

    fn rustc(&self, arguments: Vec<String>, source: String) -> BuildSteps {
        let mut command = strings![self.tool("rustc"), "-", "--edition=2021", "--cap-lints=allow"];
        // Two units with no optimising between them are the quickest to build.
        command.extend(strings![
            "-Copt-level=2",
            "-Ccodegen-units=2",
            "-Clto=off",
            "--error-format=short"
        ]);
        command.extend(arguments);
        BuildSteps { stdin: source.into(), ..self.steps(command) }
    }

    async fn harness(&self, builder: &Builder<'_>) -> Result<PathBuf> {
        let source = concat!(
            include_str!("../harness/rust/temper.rs"),
            include_str!("../harness/rust/stub.rs")
        );
        let folder = builder.cache_folder("harness", &[source]);
        let arguments =
            strings!["--crate-name=temper", "--crate-type=rlib", "--out-dir", folder.display()];
        let compile = async {
            builder.prepare(self.rustc(arguments, source.into()), Some(&folder)).await.map(drop)
        };
        cache::fill(&folder, compile).await?;
        Ok(folder)
    }
}

pub(super) fn standalone(submission: &Submission) -> Option<StandaloneProgram> {
    let completed = submission.complete(&DIALECT);
    let completion = Source::new(&completed.code, &DIALECT);
    // The service may be a worker, which adds a module of that name itself.
    let code = source(submission, &completion, &completed.preamble)
        .ok()?
        .replace("temper_starter", "temper_sent");
    let trivial = submission.is_trivial(&completion);
    Some(StandaloneProgram {
        trivial,
        out_of_memory: Rust::OUT_OF_MEMORY,
        ..StandaloneProgram::new(code)
    })
}

fn manifest_of(packages: &[Package]) -> String {
    let mut text = "[workspace]\nresolver = '3'\n[package]\nname = 'packages'\nedition = '2021'\n\
        [lib]\npath = 'lib.rs'\n[profile.release]\nopt-level = 2\n[dependencies]\n"
        .to_owned();
    for Package { name, version, import } in packages {
        let version = version.as_deref().unwrap_or("*");
        let features = if name == "serde" { "'derive'" } else { "" };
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
    crate::languages::interface::fuzz::fuzz_dialect(
        &DIALECT,
        |submission, completion, preamble| {
            let _ = source(submission, completion, preamble);
        },
    );
}
