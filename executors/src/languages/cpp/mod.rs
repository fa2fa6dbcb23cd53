//! C++17, with the system's headers and no package manager.

mod source;

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, ensure};
use async_trait::async_trait;
use rlcore::Executor;
use tokio::process::Command;

use self::source::source;
use crate::languages::executor::LanguageConfig;
use crate::languages::interface::{
    Artifact, BuildResult, BuildSteps, Builder, Language, Part, StandaloneProgram, Stubs,
    Submission, TestMode, cache, host, reading, strings, variables,
};
use crate::syntax::{Dialect, Kind, Source, is_word_char, through};

rlcore::register!(dyn Executor, "cpp", LanguageConfig<Cpp>);

const DIALECT: Dialect = Dialect {
    literal: |text, _| {
        let delimiter = text.strip_prefix("R\"")?.split_inclusive('(').next()?.strip_suffix('(')?;
        Some(through(text, 2, &format!("){delimiter}\"")))
    },
    directives: true,
    function_keyword: None,
    input_words: &["cin", "wcin", "stdin", "scanf", "getchar", "getchar_unlocked", "gets", "read"],
};

/// A function that ends without returning would otherwise run on into the next. Warnings stay on,
/// since `-w` also hides errors, such as a constant that is narrowed.
const FLAGS: [&str; 6] = [
    "-std=c++17",
    "-O2",
    "-pipe",
    "-Wno-unused-result",
    "-fsanitize=return",
    "-fsanitize-undefined-trap-on-error",
];

/// Sets of headers that are precompiled. A completion gets the first of which it includes every
/// one, so that it sees no name that it did not ask for.
const PRECOMPILED: &[&[&str]] = &[
    &["bits/stdc++.h"],
    &["iostream", "vector", "algorithm"],
    &["iostream"],
    &["string", "vector", "algorithm", "math.h"],
    &["vector", "algorithm", "math.h"],
    &["string"],
];
/// The system's libraries, by the start of their headers' names.
const LIBRARIES: [(&str, &[&str]); 2] =
    [("openssl/", &["-lcrypto"]), ("gmp", &["-lgmpxx", "-lgmp"])];

/// Our own object files, with their sources.
#[rustfmt::skip]
const OBJECTS: [(&str, &str); 3] = [
    ("memory.o", include_str!("../harness/cpp/memory.cpp")),
    ("harness.o", concat!(include_str!("../harness/cpp/harness.hpp"), include_str!("../harness/cpp/harness.cpp"))),
    ("link.o", concat!(include_str!("../harness/cpp/harness.hpp"), include_str!("../harness/cpp/link.cpp"))),
];

struct Cpp {
    compiler: PathBuf,
    /// The parts of its prefix, which may lie outside the system's folders.
    readable: Vec<PathBuf>,
    /// Whether the quicker linker is there.
    gold: bool,
    identity: String,
}

#[async_trait]
impl Language for Cpp {
    const NAMES: &[&str] = &["cpp", "c++", "cxx", "cc", "cpp17", "c++17"];
    const PROGRAMS: &[&str] = &["g++", "clang++"];
    const INSTALL_ADVICE: &str = "g++ 9 or later (`apt install g++`)";
    const HELLO: &str = "#include <cstdio>\nint main() { std::puts(\"ok\"); }";
    const EMPTY_PROGRAM: &str = "int main() {}";
    const OUT_OF_MEMORY: &[&str] = &["bad_alloc", "out of memory"];
    const STUBS: Option<Stubs> = Some(source::STUBS);

    async fn locate(program: &Path) -> Result<Self> {
        let printed = host::output(Command::new(program).arg("--version")).await?;
        let version = host::output(Command::new(program).arg("-dumpversion")).await?;
        ensure!(host::version(&version) >= vec![9], "it is not a C++17 compiler");
        let machine = host::output(Command::new(program).arg("-dumpmachine")).await?;
        let real = program.canonicalize()?;
        let prefix = real.ancestors().nth(2).context("it has no prefix")?;
        let parts = ["bin", "lib", "lib64", "libexec", "include", machine.trim()];
        let readable = parts.iter().map(|part| prefix.join(part)).filter(|path| path.exists());
        let gold = cfg!(target_os = "linux") && real.with_file_name("ld.gold").exists();
        let identity =
            format!("{} at {}", printed.lines().next().unwrap_or_default(), program.display());
        Ok(Self { compiler: program.into(), readable: readable.collect(), gold, identity })
    }

    fn identity(&self) -> &str {
        &self.identity
    }

    async fn build(
        &self,
        builder: &Builder<'_>,
        submission: &Submission<'_>,
    ) -> Result<BuildResult> {
        let completed = submission.complete(&DIALECT);
        let code = completed.preamble + &completed.code;
        let completion = Source::new(&code, &DIALECT);
        let text = match source(submission, &completion) {
            Ok(text) => text,
            Err(rejected) => return Ok(Err(rejected)),
        };
        let objects = self.objects(builder).await?;
        let mut steps = self.steps(strings!["-s", "-o", Artifact::PROGRAM]);
        let command = &mut steps.commands[0];
        let headers = leading_headers(&completion);
        if let Some(set) =
            PRECOMPILED.iter().find(|set| set.iter().all(|name| headers.contains(name)))
        {
            let folder = self.precompiled(builder, set).await?;
            command.extend(strings!["-include", folder.join("all.h").display()]);
            steps.spec.readable.push(folder);
        }
        command.extend(strings![
            "-x",
            "c++",
            "-",
            "-x",
            "none",
            objects.join("memory.o").display()
        ]);
        command.extend(strings!["-pthread", "-Wl,--wrap=malloc,--wrap=calloc,--wrap=realloc"]);
        command.extend(self.gold.then(|| "-fuse-ld=gold".into()));
        if !matches!(submission.mode, TestMode::Script) {
            command.push(objects.join("harness.o").display().to_string());
        }
        if !matches!(submission.part, Part::Whole) {
            command.push(objects.join("link.o").display().to_string());
        }
        let linked = LIBRARIES.iter().filter(|(start, _)| text.contains(&format!("<{start}")));
        command.extend(linked.flat_map(|(_, flags)| flags.iter().map(|flag| flag.to_string())));
        steps.spec.readable.push(objects);
        steps.stdin = text.into();
        let program = builder.compile(steps, Some(Artifact::PROGRAM), submission.limits).await?;
        let spec = reading(&self.readable);
        let trivial = submission.is_trivial(&completion);
        let artifact = program.and_then(|program| Artifact::native(program, submission.limits));
        Ok(artifact.map(|artifact| Artifact { spec, trivial, ..artifact }))
    }
}

impl Cpp {
    fn steps(&self, arguments: Vec<String>) -> BuildSteps {
        let mut command = strings![self.compiler.display()];
        command.extend(FLAGS.map(Into::into).into_iter().chain(arguments));
        let env = variables([("PATH", &host::path_with(&self.compiler))]);
        BuildSteps {
            commands: vec![command],
            env,
            spec: reading(&self.readable),
            ..BuildSteps::default()
        }
    }

    /// The folder of our own object files.
    async fn objects(&self, builder: &Builder<'_>) -> Result<PathBuf> {
        let folder =
            builder.cache_folder("objects", &[&OBJECTS.map(|(_, text)| text)[..], &FLAGS].concat());
        let compile = async {
            let is_needed = |(name, _): &(&str, _)| cfg!(target_os = "linux") || *name != "link.o";
            for (name, text) in OBJECTS.into_iter().filter(is_needed) {
                let steps =
                    self.steps(strings!["-c", "-x", "c++", "-", "-o", folder.join(name).display()]);
                builder.prepare(BuildSteps { stdin: text.into(), ..steps }, Some(&folder)).await?;
            }
            Ok(())
        };
        cache::fill(&folder, compile).await?;
        Ok(folder)
    }

    async fn precompiled(&self, builder: &Builder<'_>, headers: &[&str]) -> Result<PathBuf> {
        let folder = builder.cache_folder("headers", &[headers, &FLAGS].concat());
        let compile = async {
            let file = folder.join("all.h");
            // A header that the system lacks is then missed by the completion, which asked for it.
            let include =
                |name| format!("#if __has_include(<{name}>)\n#include <{name}>\n#endif\n");
            std::fs::write(&file, headers.iter().map(include).collect::<String>())?;
            let product = file.with_added_extension("gch");
            let steps = self.steps(strings![
                "-pthread",
                "-x",
                "c++-header",
                file.display(),
                "-o",
                product.display()
            ]);
            builder.prepare(steps, Some(&folder)).await.map(drop)
        };
        cache::fill(&folder, compile).await?;
        Ok(folder)
    }
}

pub(super) fn standalone(submission: &Submission) -> StandaloneProgram {
    let completed = submission.complete(&DIALECT);
    let code = completed.preamble + &completed.code;
    let trivial = submission.is_trivial(&Source::new(&code, &DIALECT));
    // Messages then do not name the service's temporary file.
    let code = format!("#line 1 \"main.cpp\"\n{code}\n");
    StandaloneProgram { trivial, out_of_memory: Cpp::OUT_OF_MEMORY, ..StandaloneProgram::new(code) }
}

/// The standard headers that are included before any other directive could change their meaning.
fn leading_headers<'a>(source: &Source<'a>) -> HashSet<&'a str> {
    let directives = source.tokens.iter().filter(|token| token.kind == Kind::Directive);
    let header = |text: &'a str| {
        let name = text.trim_start_matches(|c| !is_word_char(c)).strip_prefix("include")?;
        Some(name.trim_start().strip_prefix('<')?.split_once('>')?.0)
    };
    directives.map_while(|token| header(token.text)).collect()
}

#[test]
fn no_text_panics() {
    crate::languages::interface::fuzz::fuzz_dialect(&DIALECT, |submission, completion, _| {
        let _ = (source(submission, completion), leading_headers(completion));
    });
}
