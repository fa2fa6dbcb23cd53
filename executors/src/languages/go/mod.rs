//! Go 1.22 or later, with packages from Go modules.
//!
//! The compiler and the linker are called directly, on archives that were built before. `go build`
//! would need a cache that it may write.

mod source;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, ensure};
use async_trait::async_trait;
use rlcore::Executor;
use tokio::process::Command;

use self::source::{imports, sources};
use crate::languages::executor::LanguageConfig;
use crate::languages::interface::{
    Artifact, BuildResult, BuildSteps, Builder, Language, Package, StandaloneProgram, Stubs,
    Submission, TestMode, cache, host, reading, strings, variables,
};
use crate::syntax::{Dialect, Source, through};

rlcore::register!(dyn Executor, "go", LanguageConfig<Go>);

const DIALECT: Dialect = Dialect {
    literal: |text, _| text.starts_with('`').then(|| through(text, 1, "`")),
    directives: false,
    function_keyword: Some("func"),
    input_words: &["Stdin", "stdin", "Scan", "Scanf", "Scanln", "NewFile", "syscall"],
};

/// The packages of the module `temper`.
const HARNESS: [(&str, &str); 5] = [
    ("calls", include_str!("../harness/go/calls.go")),
    ("checks", include_str!("../harness/go/checks.go")),
    ("assert", include_str!("../harness/go/assert.go")),
    ("wire", include_str!("../harness/go/wire.go")),
    ("stub", include_str!("../harness/go/stub.go")),
];
/// Unless it is allowed, `temper/assert` stands in for it.
const TESTIFY: &str = "github.com/stretchr/testify/assert";

struct Go {
    program: PathBuf,
    tools: PathBuf,
    /// Without `direct`, which would reach any host that an import names.
    proxy: String,
    identity: String,
}

#[async_trait]
impl Language for Go {
    const NAMES: &[&str] = &["go", "golang"];
    const PROGRAMS: &[&str] = &["go"];
    const INSTALL_ADVICE: &str = "Go 1.22 or later";
    const HELLO: &str =
        "package main\nimport \"os\"\nfunc main() { os.Stdout.WriteString(\"ok\") }";
    // Later versions may ask for a newer Go.
    #[rustfmt::skip]
    const COMMON_PACKAGES: &[&str] = &[
        "github.com/google/uuid@v1.6.0", "github.com/google/btree@v1.1.3",
        "github.com/emirpasic/gods@v1.18.1", "github.com/samber/lo@v1.47.0",
        "github.com/shopspring/decimal@v1.4.0",
        "golang.org/x/exp@v0.0.0-20240506185415-9bf2ced13842", "golang.org/x/text@v0.21.0",
        "gonum.org/v1/gonum@v0.15.1",
    ];
    const EMPTY_PROGRAM: &str = "func main() {}";
    const OUT_OF_MEMORY: &[&str] = &["out of memory", "cannot allocate memory"];
    const STUBS: Option<Stubs> = Some(source::STUBS);

    async fn locate(program: &Path) -> Result<Self> {
        let mut go = Command::new(program);
        go.args(["env", "GOVERSION", "GOTOOLDIR", "GOPROXY"]).env("GOTOOLCHAIN", "local");
        let printed = host::output(&mut go).await?;
        let [version, tools, proxy] = printed.lines().collect::<Vec<_>>()[..] else {
            anyhow::bail!("it is not Go");
        };
        ensure!(host::version(version) >= vec![1, 22], "it is {version}");
        let proxies: Vec<_> = proxy.split([',', '|']).filter(|each| *each != "direct").collect();
        let proxy = if proxies.is_empty() { "off".into() } else { proxies.join(",") };
        let identity = format!("{version} at {}", program.canonicalize()?.display());
        Ok(Self { program: program.into(), tools: tools.into(), proxy, identity })
    }

    fn identity(&self) -> &str {
        &self.identity
    }

    fn paths(&self) -> (Vec<PathBuf>, Vec<PathBuf>) {
        // The tools are in `pkg/tool/PLATFORM`.
        let root = self.tools.ancestors().nth(3).unwrap_or(&self.tools);
        (vec![root.join("bin")], vec![root.into()])
    }

    fn imports(&self, source: &str) -> Vec<String> {
        let has_host =
            |path: &String| path.split('/').next().is_some_and(|host| host.contains('.'));
        imports(&Source::new(source, &DIALECT)).0.into_iter().filter(has_host).collect()
    }

    async fn fetch(
        &self,
        builder: &Builder<'_>,
        packages: &[Package],
        folder: &Path,
    ) -> Result<()> {
        self.start_module(folder)?;
        let patterns: Vec<_> = packages.iter().map(|each| format!("{}/...", each.name)).collect();
        let versions = packages.iter().map(|each| each.version.as_deref().unwrap_or("latest"));
        let wanted = patterns.iter().zip(versions).map(|(all, version)| format!("{all}@{version}"));
        let mut go = self.go(builder, folder);
        go.env("GOPROXY", builder.registry.unwrap_or(&self.proxy)).env("GONOPROXY", "none");
        // The public checksum database does not know a private registry's modules.
        go.envs(builder.registry.map(|_| ("GOSUMDB", "off")));
        host::output(go.arg("get").args(wanted)).await?;
        self.list(builder, folder, &patterns).await
    }

    async fn build(
        &self,
        builder: &Builder<'_>,
        submission: &Submission<'_>,
    ) -> Result<BuildResult> {
        let (files, trivial) = sources(submission);
        let mut steps = BuildSteps { spec: reading([&self.tools]), ..BuildSteps::default() };
        let mut imported = BTreeSet::from(["runtime".to_owned()]);
        imported.extend(files.iter().flat_map(|(_, text)| imports(&Source::new(text, &DIALECT)).0));
        let own = self.own_module(builder).await?;
        let mut direct = String::new();
        let mut all = BTreeMap::new();
        for path in imported {
            let mut found = None;
            for module in submission.packages.into_iter().chain([own.as_path()]) {
                let listed = fs::read_to_string(module.join("packages"))?;
                found = found.or(listed.lines().any(|line| line == path).then_some(module));
            }
            let (module, path) = match found {
                Some(module) => (module, path),
                None if path == TESTIFY && matches!(submission.mode, TestMode::Asserts { .. }) => {
                    direct += &format!("importmap {TESTIFY}=temper/assert\n");
                    (own.as_path(), "temper/assert".into())
                }
                None => continue,
            };
            let folder = self.archives(builder, module, &path).await?;
            for (number, name) in fs::read_to_string(folder.join("names"))?.lines().enumerate() {
                let line =
                    format!("packagefile {name}={}\n", folder.join(number.to_string()).display());
                direct += if name == path { &line } else { "" };
                all.insert(name.to_owned(), line);
            }
            steps.spec.readable.push(folder);
        }
        let tool = |name: &str| self.tools.join(name).display().to_string();
        let mut compile =
            strings![tool("compile"), "-p=main", "-complete", "-dwarf=false", "-pack"];
        compile.extend(strings!["-importcfg=direct", "-trimpath=.", "-o=main.a"]);
        compile.extend(files.iter().map(|(name, _)| name.to_string()));
        let link =
            strings![tool("link"), "-importcfg=all", "-s", "-w", "-o", Artifact::PROGRAM, "main.a"];
        let configs = [("direct", direct), ("all", all.into_values().collect())];
        steps.files = files
            .into_iter()
            .chain(configs)
            .map(|(name, text)| (name.into(), text.into()))
            .collect();
        // With no home, the tools keep no telemetry.
        steps.env = variables([("HOME", ""), ("GOMAXPROCS", "2"), ("GOGC", "400")]);
        steps.commands = vec![compile, link];
        let program = builder.compile(steps, Some(Artifact::PROGRAM), submission.limits).await?;
        // Collecting sooner keeps garbage from counting against the limit.
        let soft_limit = format!("{}MiB", submission.limits.memory_mib * 3 / 4);
        let env = variables([("GOMAXPROCS", "2"), ("GOMEMLIMIT", &soft_limit), ("TZ", "UTC")]);
        let artifact = program.and_then(|program| Artifact::native(program, submission.limits));
        Ok(artifact.map(|artifact| Artifact { env, trivial, ..artifact }))
    }
}

impl Go {
    fn go(&self, builder: &Builder, module: &Path) -> Command {
        let mut go = Command::new(&self.program);
        go.current_dir(module).env("GOCACHE", builder.cache_folder("build", &[]));
        go.env(
            "GOMODCACHE",
            builder.cache_folder("modules", &[builder.registry.unwrap_or_default()]),
        );
        go.envs([
            ("GOFLAGS", "-modcacherw -trimpath"),
            ("GOTOOLCHAIN", "local"),
            ("GOWORK", "off"),
        ]);
        go.envs([("CGO_ENABLED", "0"), ("GOPROXY", "off"), ("GOOS", ""), ("GOARCH", "")]);
        go
    }

    fn start_module(&self, folder: &Path) -> Result<()> {
        Ok(fs::write(folder.join("go.mod"), "module temper\n\ngo 1.22\n")?)
    }

    /// The module that offers the standard library and the harness.
    async fn own_module(&self, builder: &Builder<'_>) -> Result<PathBuf> {
        let folder = builder.cache_folder("harness", &HARNESS.map(|(_, source)| source));
        let write = async {
            self.start_module(&folder)?;
            for (name, source) in HARNESS {
                fs::create_dir(folder.join(name))?;
                fs::write(folder.join(name).join("source.go"), source)?;
            }
            self.list(builder, &folder, &["std", "./..."].map(String::from)).await
        };
        cache::fill(&folder, write).await?;
        Ok(folder)
    }

    /// Writes down which packages can be imported.
    async fn list(&self, builder: &Builder<'_>, module: &Path, patterns: &[String]) -> Result<()> {
        let usable =
            r#"{{if and .GoFiles (not .Incomplete) (ne .Name "main")}}{{.ImportPath}}{{end}}"#;
        let listed = host::output(
            self.go(builder, module).args(["list", "-e", "-f", usable]).args(patterns),
        )
        .await?;
        let is_public =
            |path: &&str| path.split('/').all(|part| !["internal", "vendor"].contains(&part));
        Ok(fs::write(
            module.join("packages"),
            listed.lines().filter(is_public).collect::<Vec<_>>().join("\n"),
        )?)
    }

    /// A folder with the archives of a package and of all that it imports, numbered as in `names`.
    async fn archives(&self, builder: &Builder<'_>, module: &Path, path: &str) -> Result<PathBuf> {
        let folder = builder.cache_folder("archives", &[&module.to_string_lossy(), path]);
        let export = async {
            let format = "{{if .Export}}{{.ImportPath}}={{.Export}}{{end}}";
            let mut go = self.go(builder, module);
            let listed =
                host::output(go.args(["list", "-export", "-deps", "-f", format, path])).await?;
            let mut names = String::new();
            for (number, line) in listed.lines().filter(|line| !line.is_empty()).enumerate() {
                let (name, archive) = line.split_once('=').context("`go list` gave no archive")?;
                // Go removes what it has not used for days.
                let kept = folder.join(number.to_string());
                fs::hard_link(archive, &kept).or_else(|_| fs::copy(archive, &kept).map(drop))?;
                names = names + name + "\n";
            }
            Ok(fs::write(folder.join("names"), names)?)
        };
        cache::fill(&folder, export).await?;
        Ok(folder)
    }
}

pub(super) fn standalone(submission: &Submission) -> StandaloneProgram {
    let (mut files, trivial) = sources(submission);
    StandaloneProgram {
        trivial,
        out_of_memory: Go::OUT_OF_MEMORY,
        ..StandaloneProgram::new(files.remove(0).1)
    }
}
