//! Packages, through the real package managers: from their own registries for pip, npm and Cargo,
//! and from feeds in folders for Go and NuGet.

use std::fs;
use std::net::TcpListener;
use std::path::Path;
use std::process::Command;

use rlcore::config::Sources;
use rlcore::{BadInput, Execution, Limits, Status};

use super::toolchains;

/// Runs `code` with a cache of its own, or the usual one, and with these `packages` settings.
async fn exec(
    language: &str,
    cache: Option<&Path>,
    settings: &[&str],
    code: &str,
) -> anyhow::Result<Execution> {
    let settings =
        settings.iter().map(|setting| format!("executors.{language}.packages.{setting}"));
    let cache = cache.map(|cache| format!("executors.{language}.cache={}", cache.display()));
    let settings: Vec<_> = settings.chain(cache).collect();
    let toolchains = toolchains(&settings.iter().map(String::as_str).collect::<Vec<_>>());
    toolchains.executor(language)?.exec(toolchains.sandbox(), code, b"", &Limits::default()).await
}

#[track_caller]
fn assert_prints(ran: anyhow::Result<Execution>, expected: &str) {
    let ran = ran.unwrap();
    assert_eq!((ran.status, ran.stdout.trim()), (Status::Ok, expected), "{ran:?}");
}

#[track_caller]
fn assert_refused(ran: anyhow::Result<Execution>) {
    let ran = ran.unwrap();
    assert!(ran.status != Status::Ok && ran.stderr.contains("does not provide"), "{ran:?}");
}

#[track_caller]
fn assert_fault(ran: anyhow::Result<Execution>) {
    let error = format!("{:#}", ran.unwrap_err());
    assert!(error.contains("cannot fetch") || error.contains("out of reach"), "{error}");
}

/// Makes an archive of a folder's contents, with Python's `zipfile` or `tarfile`.
fn archive(module: &str, product: &Path, files: &[(&str, &[u8])]) {
    let folder = tempfile::tempdir().unwrap();
    for (name, contents) in files {
        fs::create_dir_all(folder.path().join(name).parent().unwrap()).unwrap();
        fs::write(folder.path().join(name), contents).unwrap();
    }
    let script = format!(
        "import sys, {module}\nwith {} as out:\n for name in sys.argv[2:]: out.{}(name)",
        if module == "zipfile" {
            "zipfile.ZipFile(sys.argv[1], 'w')"
        } else {
            "tarfile.open(sys.argv[1], 'w:gz')"
        },
        if module == "zipfile" { "write" } else { "add" }
    );
    fs::create_dir_all(product.parent().unwrap()).unwrap();
    let mut python = Command::new("python3");
    python
        .current_dir(&folder)
        .args(["-c", &script])
        .arg(product)
        .args(files.iter().map(|file| file.0));
    assert!(python.status().unwrap().success());
}

/// The address of a server of ours that answers every request with `respond(path)`.
fn serve(respond: impl Fn(&str, &str) -> (u16, Vec<u8>) + Send + 'static) -> String {
    use std::io::{BufRead, BufReader, Write};
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = format!("http://{}", listener.local_addr().unwrap());
    let own = address.clone();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            let (status, body) =
                respond(&own, head.first().and_then(|line| line.split(' ').nth(1)).unwrap_or(""));
            let head = format!(
                "HTTP/1.1 {status} X\r\nConnection: close\r\nContent-Length: {}\r\n\r\n",
                body.len()
            );
            let _ = stream.write_all(&[head.as_bytes(), &body].concat());
        }
    });
    address
}

#[tokio::test]
#[ignore = "needs pip"]
async fn common_packages_are_provided_unless_they_are_switched_off() {
    for (language, code) in [
        ("python", "import os, sortedcontainers as s\nprint(len(s.SortedSet('abca')))"),
        ("javascript", "import _ from 'lodash/uniq.js'\nconsole.log(_([...'abca']).length)"),
        ("rust", "use md5;\nfn main() { print!(\"{}\", md5::compute(\"\").0.len() - 13) }"),
    ] {
        assert_prints(exec(language, None, &[], code).await, "3");
        assert_refused(exec(language, None, &["policy=listed"], code).await);
    }
}

#[tokio::test]
#[ignore = "needs scripts/toolchains.sh"]
async fn an_outage_is_our_fault() {
    let down = serve(|_, _| (503, Vec::new()));
    for (language, listed, unlisted) in [
        ("python", "import numpy", "import other"),
        ("javascript", "require('lodash')", "require('other')"),
        ("go", "import _ \"github.com/google/uuid\"", "import _ \"example.com/other\""),
    ] {
        let (cache, registry) = (tempfile::tempdir().unwrap(), format!("registry={down}/"));
        assert_fault(exec(language, Some(cache.path()), &[&registry], listed).await);
        assert_fault(
            exec(language, Some(cache.path()), &[&registry, "policy=any"], unlisted).await,
        );
    }
    // Cargo would try a 503 again for ten seconds.
    let (cache, registry) = (
        tempfile::tempdir().unwrap(),
        format!("registry=sparse+{}/", serve(|_, _| (403, Vec::new()))),
    );
    assert_fault(exec("rust", Some(cache.path()), &[&registry], "use md5;").await);
}

#[tokio::test]
async fn with_no_registry_only_common_packages_that_work_come_from_those_installed() {
    let folder = tempfile::tempdir().unwrap();
    // With no pip, nothing can be fetched.
    let mut venv = Command::new("python3");
    assert!(
        venv.args(["-m", "venv", "--without-pip"]).arg(folder.path()).status().unwrap().success()
    );
    let version = fs::read_dir(folder.path().join("lib")).unwrap().next().unwrap().unwrap();
    let site = version.path().join("site-packages");
    for (name, needs, code) in [
        ("sympy", "mpmath>=1", "from mpmath import pi"),
        ("mpmath", "private; extra == 'all'", "pi = 3"),
        ("numpy", "absent; python_version < '3'", "import a_library_of_the_systems"),
        ("private", "mpmath", "secret = 1"),
    ] {
        let info = site.join(format!("{name}-1.0.dist-info"));
        fs::create_dir(&info).unwrap();
        let metadata = format!("Name: {name}\nVersion: 1.0\nRequires-Dist: {needs}\n");
        fs::write(info.join("METADATA"), metadata).unwrap();
        fs::write(info.join("RECORD"), format!("{name}.py,,\n")).unwrap();
        fs::write(site.join(format!("{name}.py")), code).unwrap();
    }
    let toolchains = toolchains(&[
        &format!("executors.python.interpreter={}/bin/python", folder.path().display()),
        &format!("executors.python.cache={}/cache", folder.path().display()),
        r#"executors.python.packages.allow=["private"]"#,
    ]);
    let python = toolchains.executor("python").unwrap();
    let run = async |code| python.exec(toolchains.sandbox(), code, b"", &Limits::default()).await;
    let probe = "import importlib.util as u, sympy\nprint(sympy.pi, u.find_spec('private'))";
    assert_prints(run(probe).await, "3 None");
    for code in ["import numpy", "import private", "import scipy"] {
        assert_fault(run(code).await);
    }
}

#[tokio::test]
#[ignore = "needs pip"]
async fn pip_builds_no_source_and_an_unknown_name_is_the_models_failure() {
    let (index, cache) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let ran = index.path().join("ran");
    let setup = format!("open({ran:?}, 'w')");
    archive(
        "tarfile",
        &index.path().join("built/built-1.tar.gz"),
        &[("built-1/setup.py", setup.as_bytes())],
    );
    let wheel = "sortedcontainers-1-py3-none-any.whl";
    archive(
        "zipfile",
        &index.path().join("sortedcontainers").join(wheel),
        &[
            (
                "sortedcontainers-1.dist-info/METADATA",
                b"Metadata-Version: 2.1\nName: sortedcontainers\nVersion: 1\n",
            ),
            ("sortedcontainers-1.dist-info/WHEEL", b"Wheel-Version: 1.0\nRoot-Is-Purelib: true\n"),
            ("sortedcontainers-1.dist-info/RECORD", b""),
        ],
    );
    for (name, file) in [("built", "built-1.tar.gz"), ("sortedcontainers", wheel)] {
        fs::write(
            index.path().join(name).join("index.html"),
            format!("<a href='{file}'>{file}</a>"),
        )
        .unwrap();
    }
    let registry = format!("registry=file://{}", index.path().display());
    assert_refused(
        exec("python", Some(cache.path()), &[&registry, "policy=any"], "import built").await,
    );
    assert!(!ran.exists());
}

#[tokio::test]
#[ignore = "needs scripts/toolchains.sh"]
async fn npm_runs_no_install_script() {
    let folder = tempfile::tempdir().unwrap();
    let (ran, tarball) = (folder.path().join("ran"), folder.path().join("three.tgz"));
    let mut manifest = serde_json::json!({ "name": "three", "version": "1.0.0", "scripts": { "install": format!("touch {}", ran.display()) } });
    archive(
        "tarfile",
        &tarball,
        &[
            ("package/package.json", manifest.to_string().as_bytes()),
            ("package/index.js", b"module.exports = 3"),
        ],
    );
    manifest["dist"] = serde_json::json!({ "tarball": "HOST/three.tgz" });
    let listing = serde_json::json!({ "name": "three", "dist-tags": { "latest": "1.0.0" }, "versions": { "1.0.0": manifest } });
    let registry = serve(move |own, path| match path {
        "/three" => (200, listing.to_string().replace("HOST", own).into()),
        "/three.tgz" => (200, fs::read(&tarball).unwrap()),
        _ => (404, Vec::new()),
    });
    let settings = [&format!("registry={registry}"), "allow=['three@1']"];
    assert_prints(
        exec("javascript", Some(folder.path()), &settings, "console.log(require('three'))").await,
        "3",
    );
    assert!(!ran.exists());
}

#[tokio::test]
#[ignore = "needs scripts/toolchains.sh"]
async fn go_takes_modules_from_a_file_feed() {
    // The usual cache holds the standard library, which is slow to build. This keeps its key steady.
    let feed = Path::new(env!("CARGO_TARGET_TMPDIR")).join("go-feed");
    let versions = feed.join("example.com/three/@v");
    let module = b"module example.com/three\n";
    archive(
        "zipfile",
        &versions.join("v1.0.0.zip"),
        &[
            ("example.com/three@v1.0.0/go.mod", module),
            ("example.com/three@v1.0.0/value/value.go", b"package value\nconst Three = \"3\"\n"),
        ],
    );
    for (name, contents) in [
        ("list", &b"v1.0.0\n"[..]),
        ("v1.0.0.mod", module),
        ("v1.0.0.info", br#"{"Version":"v1.0.0"}"#),
    ] {
        fs::write(versions.join(name), contents).unwrap();
    }
    let code = "package main\nimport (\n\"fmt\"\nv \"example.com/three/value\"\n)\nfunc main() { fmt.Printf(\"%.2s\", v.Three) }";
    let settings = [&format!("registry=file://{}", feed.display()), "allow=['example.com/three']"];
    assert_prints(exec("go", None, &settings, code).await, "3");
    assert_refused(exec("go", None, &settings[..1], code).await);
    assert_eq!(
        exec("go", None, &settings, &code.replace("/value", "/other")).await.unwrap().status,
        Status::CompileError
    );
}

#[tokio::test]
#[ignore = "needs scripts/toolchains.sh"]
async fn nuget_takes_packages_from_a_file_feed() {
    let feed = tempfile::tempdir().unwrap();
    // The SDK comes with this library, so the package is real but for its wrapping.
    let identity = toolchains(&[]).executor("csharp").unwrap().describe().await.unwrap();
    let (version, root) = identity.trim_start_matches(".NET SDK ").split_once(" at ").unwrap();
    let library =
        fs::read(Path::new(root).join("sdk").join(version).join("Newtonsoft.Json.dll")).unwrap();
    let ran = feed.path().join("ran");
    let targets = format!(
        r#"<Project InitialTargets="T"><Target Name="T"><Exec Command="touch {}" /></Target></Project>"#,
        ran.display()
    );
    archive("zipfile", &feed.path().join("Newtonsoft.Json.13.0.3.nupkg"), &[
        ("Newtonsoft.Json.nuspec", b"<package><metadata><id>Newtonsoft.Json</id><version>13.0.3</version><authors>a</authors><description>d</description></metadata></package>"),
        ("lib/netstandard2.0/Newtonsoft.Json.dll", &library),
        ("build/Newtonsoft.Json.targets", targets.as_bytes()),
    ]);
    let (cache, registry) =
        (tempfile::tempdir().unwrap(), format!("registry={}", feed.path().display()));
    let code = "using Newtonsoft.Json.Linq;\nConsole.Write(JArray.Parse(\"[3]\")[0]);";
    assert_prints(exec("csharp", Some(cache.path()), &[&registry], code).await, "3");
    assert!(!ran.exists());
    assert_refused(exec("csharp", Some(cache.path()), &[&registry], "using Other.Things;").await);
    assert_fault(exec("csharp", Some(cache.path()), &[&registry], "using CsvHelper;").await);
}

#[test]
fn a_name_that_could_be_a_flag_or_a_path_is_refused() {
    for entry in ["--pre", "../x", "a b", "x@", "x@git+https://host/x", "a'=b", ""] {
        let sources =
            Sources::default().assign(&format!("executors.go.packages.allow=[{entry:?}]"));
        assert!(sources.unwrap().resolve().is_err_and(|error| error.is::<BadInput>()), "{entry}");
    }
}
