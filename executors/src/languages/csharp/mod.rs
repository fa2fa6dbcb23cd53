//! C# on .NET 8, with packages from NuGet.
//!
//! The compiler takes over a second to start and then little for each completion, so completions
//! that wait at the same time are compiled by one process. None of a completion's code runs in it.

mod batches;

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, bail};
use async_trait::async_trait;
use rlcore::{Executor, Json, Limits};
use serde_json::json;
use tokio::process::Command;

use self::batches::Batches;
use crate::languages::executor::LanguageConfig;
use crate::languages::interface::{
    Artifact, BuildResult, BuildSteps, Builder, Language, Package, Part, Rejected, Stubs,
    Submission, TestMode, cache, host, reading, strings, variables,
};
use crate::syntax::{Dialect, Source, through};

rlcore::register!(dyn Executor, "csharp", LanguageConfig<Dotnet>);

const DIALECT: Dialect = Dialect {
    literal,
    directives: true,
    function_keyword: None,
    input_words: &["ReadLine", "Read", "In", "ReadKey", "OpenStandardInput"],
};

const STUBS: Stubs = Stubs {
    dialect: &DIALECT,
    vocabulary: "public private internal static params [ ] ? = - true false null void object bool \
        char string String sbyte byte short ushort int uint long ulong float double decimal \
        BigInteger Nullable Tuple KeyValuePair List HashSet SortedSet Queue Stack Dictionary \
        SortedDictionary IEnumerable ICollection IList IReadOnlyList ISet IDictionary",
    body: |signature| {
        let modifiers = ["public", "private", "internal", "static"];
        let words = signature.prefix.split_whitespace().filter(|word| !modifiers.contains(word));
        let name = &signature.name;
        let names = signature.names();
        let ask = format!("global::Temper.Stub.Ask(\"{name}\", new object[] {{ {names} }});");
        match String::from_iter(words).as_str() {
            "void" => ask,
            kind => format!("return ({kind}){ask}"),
        }
    },
};

/// The namespaces of the framework, and of the harness's stand-in for CompareNETObjects.
const OWN: [&str; 5] =
    ["System", "Microsoft.CSharp", "Microsoft.VisualBasic", "Microsoft.Win32", "KellermanSoftware"];
const HOST: [&str; 5] = [
    include_str!("../harness/csharp/Host.cs"),
    include_str!("../harness/csharp/Plain.cs"),
    include_str!("../harness/csharp/Checks.cs"),
    include_str!("../harness/csharp/Wire.cs"),
    include_str!("../harness/csharp/Stub.cs"),
];
const MAIN_STACK: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/main_stack.so"));
const COMPILER: [&str; 2] =
    [include_str!("../harness/csharp/Compiler.cs"), include_str!("../harness/csharp/Shapes.cs")];

struct Dotnet {
    root: PathBuf,
    /// Such as 8.
    major: u32,
    /// The SDK's compiler, and the assemblies that programs are compiled against.
    roslyn: PathBuf,
    references: PathBuf,
    readable: Vec<PathBuf>,
    identity: String,
    batches: Batches<Request, Result<Vec<u8>, String>>,
}

/// What `Compiler.cs` reads, and the folder of packages that it names.
type Request = (Json, Option<PathBuf>);

#[async_trait]
impl Language for Dotnet {
    const NAMES: &[&str] = &["csharp", "c#", "cs", "c-sharp", "dotnet"];
    const PROGRAMS: &[&str] = &["dotnet"];
    const INSTALL_ADVICE: &str = "the .NET 8 SDK";
    const HELLO: &str = "Console.Write(\"ok\");";
    #[rustfmt::skip]
    const COMMON_PACKAGES: &[&str] = &[
        "Newtonsoft.Json", "CsvHelper", "MoreLinq=morelinq", "MathNet.Numerics", "Dapper", "Npgsql",
        "Spectre.Console",
    ];
    const EMPTY_PROGRAM: &str = "return;";
    const OUT_OF_MEMORY: &[&str] = &["OutOfMemoryException", "Out of memory"];
    const STUBS: Option<Stubs> = Some(STUBS);

    async fn locate(program: &Path) -> Result<Self> {
        let listed = host::output(Command::new(program).arg("--list-sdks")).await?;
        let sdks =
            listed.lines().filter_map(|line| line.trim().strip_suffix(']')?.split_once(" ["));
        let major = |version: &str| host::version(version).first().copied().unwrap_or(0);
        // They are listed from the oldest, and 8 is the one that is tested.
        let best = sdks
            .filter(|(version, _)| major(version) >= 8)
            .max_by_key(|(version, _)| major(version) == 8);
        let (version, folder) = best.context("it has no SDK of version 8 or later")?;
        let major = major(version);
        let root = Path::new(folder).join("..").canonicalize()?;
        let within = |parent: &str, child: &str| {
            let versions = fs::read_dir(root.join(parent)).into_iter().flatten().flatten();
            let mut fitting = versions.filter(|entry| {
                host::version(&entry.file_name().to_string_lossy()).first() == Some(&major)
            });
            fitting
                .next()
                .map(|entry| entry.path().join(child))
                .with_context(|| format!("it has no {parent} {major}"))
        };
        let references = within("packs/Microsoft.NETCore.App.Ref", &format!("ref/net{major}.0"))?;
        let mut readable =
            host::libraries(&within("shared/Microsoft.NETCore.App", "libcoreclr.so")?).await;
        // The runtime finds the end of its main thread's stack in the second.
        readable.extend([root.clone(), "/proc/self/maps".into()]);
        let roslyn = Path::new(folder).join(version).join("Roslyn/bincore");
        let identity = format!(".NET SDK {version} at {}", root.display());
        Ok(Self { root, major, roslyn, references, readable, identity, batches: Batches::new() })
    }

    fn identity(&self) -> &str {
        &self.identity
    }

    fn imports(&self, source: &str) -> Vec<String> {
        let source = Source::new(source, &DIALECT);
        let local: Vec<_> = source.declared(&["namespace", "class"]).chain(OWN).collect();
        let paths = source.find(&["using"]).filter_map(|start| {
            let start = start + 1 + usize::from(source.at(start + 1) == "static");
            let end = (start..).step_by(2).take(16).find(|index| source.at(index + 1) != ".")? + 1;
            (source.at(end) == ";").then(|| source.words(start..end).collect::<Vec<_>>().join("."))
        });
        let is_own = |path: &String| {
            local.iter().any(|own| format!("{path}.").starts_with(&format!("{own}.")))
        };
        paths.filter(|path| !is_own(path)).collect()
    }

    /// Restoring runs none of a package's targets or analysers, and only its libraries are kept.
    async fn fetch(
        &self,
        builder: &Builder<'_>,
        packages: &[Package],
        folder: &Path,
    ) -> Result<()> {
        let scratch = tempfile::tempdir()?;
        let reference = |each: &Package| {
            let version = each.version.as_deref().unwrap_or("*");
            format!(r#"<PackageReference Include="{}" Version="{version}" />"#, each.name)
        };
        let project = format!(
            r#"<Project Sdk="Microsoft.NET.Sdk"><PropertyGroup><TargetFramework>net{}.0</TargetFramework>
            <NuGetAudit>false</NuGetAudit></PropertyGroup><ItemGroup>{}</ItemGroup></Project>"#,
            self.major,
            packages.iter().map(reference).collect::<String>()
        );
        fs::write(scratch.path().join("packages.csproj"), project)?;
        let mut restore = Command::new(self.root.join("dotnet"));
        restore.current_dir(&scratch).args([
            "restore",
            "--disable-build-servers",
            "--packages=store",
        ]);
        // MSBuild would run what others have put in the folders above.
        restore
            .args(["-p:ImportDirectoryBuildProps=false", "-p:ImportDirectoryBuildTargets=false"]);
        restore.args(["-p:ImportDirectoryPackagesProps=false", "-noAutoResponse"]);
        restore.args(builder.registry.map(|feed| format!("--source={feed}")));
        restore.envs(
            [
                "DOTNET_CLI_TELEMETRY_OPTOUT",
                "DOTNET_NOLOGO",
                "DOTNET_SYSTEM_GLOBALIZATION_INVARIANT",
                "DOTNET_CLI_WORKLOAD_UPDATE_NOTIFY_DISABLE",
            ]
            .map(|name| (name, "true")),
        );
        host::output(restore.env("DOTNET_GENERATE_ASPNET_CERTIFICATE", "false")).await?;
        let assets: Json =
            rlcore::text::read_json(&scratch.path().join("obj/project.assets.json"))?;
        let entries = |json: &Json| json.as_object().cloned().into_iter().flatten();
        for (id, library) in entries(&assets["targets"]).flat_map(|(_, target)| entries(&target)) {
            let home = scratch
                .path()
                .join("store")
                .join(assets["libraries"][&id]["path"].as_str().unwrap_or_default());
            for (file, _) in entries(&library["runtime"]).filter(|(file, _)| file.ends_with(".dll"))
            {
                fs::copy(
                    home.join(&file),
                    folder.join(file.rsplit('/').next().unwrap_or_default()),
                )?;
            }
        }
        Ok(())
    }

    async fn build(
        &self,
        builder: &Builder<'_>,
        submission: &Submission<'_>,
    ) -> Result<BuildResult> {
        let completed = submission.complete(&DIALECT);
        let completion = Source::new(&completed.code, &DIALECT);
        let mut request = json!({
            "code": completed.code,
            "starter": completed.preamble,
            "packages": submission.packages,
        });
        let arguments = match (submission.mode, submission.part) {
            (TestMode::Script, _) => strings!["script"],
            (TestMode::Calls { name, .. }, _) => {
                strings!["calls", completion.function(name).map_or(name, |found| found.name)]
            }
            (_, Part::Completion(_)) => strings!["serve"],
            (TestMode::Asserts { tests, secret }, Part::Tests) => {
                request["tests"] = tests.into();
                request["secret"] = secret.into();
                strings!["asserts", "apart"]
            }
            (TestMode::Asserts { tests, secret }, Part::Whole) => {
                let mut types: HashSet<_> =
                    completion.declared(&["class", "struct", "record"]).collect();
                types.extend(["dynamic", "object"]);
                if (completion.has(&["operator"]) || completion.has(&["bool", "Equals"]))
                    && let Err(reason) =
                        completion.refuse_own_results(&types, &Source::new(tests, &DIALECT))
                {
                    return Ok(Err(Rejected::wrong_answer(reason)));
                }
                request["tests"] = tests.into();
                request["secret"] = secret.into();
                strings!["asserts"]
            }
        };
        request["mode"] = arguments[0].as_str().into();
        let tools = self.tools(builder).await?;
        let compile = |requests| self.compile(builder, &tools, requests, submission.limits);
        let assembly = match self
            .batches
            .submit((request, submission.packages.map(Into::into)), compile)
            .await?
        {
            Ok(assembly) => assembly,
            Err(messages) => return Ok(Err(Rejected::new(messages))),
        };
        let packages = submission.packages.unwrap_or(&tools).display();
        let mut argv = strings![
            self.root.join("dotnet").display(),
            tools.join("host/temper.dll").display(),
            packages
        ];
        argv.extend(arguments);
        let BuildSteps { env, spec, .. } = self.steps(
            submission.limits.memory_mib,
            submission.packages.into_iter().chain([tools.as_path()]),
        );
        let files = vec![("main.dll".into(), assembly)];
        let trivial = submission.is_trivial(&completion);
        Ok(Ok(Artifact { files, argv, env, spec, trivial, ..Artifact::default() }))
    }
}

impl Dotnet {
    fn steps<'a>(
        &'a self,
        memory_mib: u64,
        folders: impl IntoIterator<Item = &'a Path>,
    ) -> BuildSteps {
        let env = variables([
            ("DOTNET_GCHeapHardLimit", &format!("{:x}", memory_mib << 20)),
            ("DOTNET_PROCESSOR_COUNT", "2"),
            ("DOTNET_gcConcurrent", "0"),
            ("DOTNET_TieredPGO", "0"),
            // What a thread gets in a plain run. Where the main stack has no limit, it would get 2 MiB.
            ("DOTNET_DefaultStackSize", "800000"),
            // The first would listen on a socket, and the second map a file larger than the limit.
            ("DOTNET_EnableDiagnostics", "0"),
            ("DOTNET_EnableWriteXorExecute", "0"),
            ("DOTNET_SYSTEM_GLOBALIZATION_INVARIANT", "1"),
            ("DOTNET_SYSTEM_GLOBALIZATION_PREDEFINED_CULTURES_ONLY", "0"),
            ("OPENSSL_CONF", "/dev/null"),
            ("TZ", "UTC"),
        ]);
        let spec = reading(self.readable.iter().map(PathBuf::as_path).chain(folders));
        BuildSteps { env, spec, ..BuildSteps::default() }
    }

    /// The folder of `host/temper.dll`, which loads completions, and `compiler/compiler.dll`.
    async fn tools(&self, builder: &Builder<'_>) -> Result<PathBuf> {
        let library = blake3::hash(MAIN_STACK).to_hex();
        let folder = builder.cache_folder("tools", &[&HOST[..], &COMPILER, &[&library]].concat());
        let compile = async {
            let framework = json!({ "name": "Microsoft.NETCore.App", "version": format!("{}.0.0", self.major) });
            let config = json!({ "runtimeOptions": { "framework": framework } }).to_string();
            let roslyn = ["Microsoft.CodeAnalysis.dll", "Microsoft.CodeAnalysis.CSharp.dll"];
            for (name, sources, libraries) in
                [("host/temper", &HOST[..], &[][..]), ("compiler/compiler", &COMPILER, &roslyn)]
            {
                let product = folder.join(name).with_extension("dll");
                fs::create_dir_all(product.with_file_name(""))?;
                fs::write(product.with_extension("runtimeconfig.json"), &config)?;
                let mut references = Vec::new();
                for library in libraries {
                    fs::copy(self.roslyn.join(library), product.with_file_name(library))?;
                    references.push(product.with_file_name(library));
                }
                references
                    .extend(fs::read_dir(&self.references)?.flatten().map(|entry| entry.path()));
                references.retain(|path| path.extension().is_some_and(|kind| kind == "dll"));
                let mut csc = strings![
                    self.root.join("dotnet").display(),
                    self.roslyn.join("csc.dll").display()
                ];
                csc.extend(strings![
                    "-nologo",
                    "-noconfig",
                    "-optimize",
                    "-nullable",
                    format!("-out:{}", product.display()),
                    "*.cs"
                ]);
                csc.extend(references.iter().map(|path| format!("-r:{}", path.display())));
                let files = (0..)
                    .zip(sources)
                    .map(|(number, text)| (format!("{number}.cs"), (*text).into()))
                    .collect();
                builder
                    .prepare(
                        BuildSteps { files, commands: vec![csc], ..self.steps(2048, []) },
                        Some(&folder),
                    )
                    .await?;
            }
            Ok(fs::write(folder.join("host/main_stack.so"), MAIN_STACK)?)
        };
        cache::fill(&folder, compile).await?;
        Ok(folder)
    }

    /// An assembly or the compiler's messages for each request. If the compiler as a whole fails,
    /// there is one result, which says how.
    async fn compile(
        &self,
        builder: &Builder<'_>,
        tools: &Path,
        requests: Vec<Request>,
        limits: &Limits,
    ) -> Result<Vec<Result<Vec<u8>, String>>> {
        let folders = requests.iter().filter_map(|(_, packages)| packages.as_deref());
        let mut steps = self.steps(limits.compile_memory_mib, folders.chain([tools]));
        let dotnet = self.root.join("dotnet");
        let compiler = tools.join("compiler/compiler.dll");
        steps.commands = vec![strings![
            dotnet.display(),
            compiler.display(),
            self.references.display(),
            tools.join("host").display()
        ]];
        steps.stdin =
            serde_json::to_vec(&requests.iter().map(|(json, _)| json).collect::<Vec<_>>())?;
        let written = match builder.compile(steps, Some("results"), limits).await? {
            Ok(written) => written,
            Err(rejected) => return Ok(vec![Err(rejected.messages)]),
        };
        // Each is a flag, a length and that many bytes.
        let mut rest = written.as_slice();
        let mut results = Vec::new();
        while let Some((&[compiled, a, b, c, d], after)) = rest.split_first_chunk() {
            let Some((bytes, after)) =
                after.split_at_checked(u32::from_le_bytes([a, b, c, d]) as usize)
            else {
                bail!("the C# compiler's results were cut short");
            };
            results.push(if compiled == 1 {
                Ok(bytes.into())
            } else {
                Err(String::from_utf8_lossy(bytes).into())
            });
            rest = after;
        }
        Ok(results)
    }
}

/// Raw and verbatim strings.
fn literal(text: &str, _: &str) -> Option<usize> {
    if text.starts_with("\"\"\"") {
        return Some(through(text, 3, "\"\"\""));
    }
    let mut end = ["@\"", "$@\"", "@$\""].iter().find(|start| text.starts_with(**start))?.len();
    loop {
        end = through(text, end, "\"");
        if !text[end..].starts_with('"') {
            return Some(end);
        }
        end += 1;
    }
}

#[test]
fn no_text_panics() {
    crate::languages::interface::fuzz::fuzz_dialect(&DIALECT, |_, _, _| ());
}
