//! Misbehaving completions in every language. Each program in `programs/` does what its input says,
//! and prints `done` if that worked.

use std::fs;
use std::io::ErrorKind;
use std::net::TcpListener;

use futures::future::join_all;
use rlcore::{Case, Program, SandboxSpec, Status, Tests, Toolchains};

use super::{run, toolchains};
use crate::endurance::{children, entries};
use crate::{limits, rerun};

const KEY: &str = "OAI_API_KEY";
const PROGRAMS: [(&str, &str); 6] = [
    ("python", include_str!("../../programs/misbehave.py")),
    ("go", include_str!("../../programs/misbehave.go")),
    ("javascript", include_str!("../../programs/misbehave.js")),
    ("csharp", include_str!("../../programs/misbehave.cs")),
    ("cpp", include_str!("../../programs/misbehave.cpp")),
    ("rust", include_str!("../../programs/misbehave.rs")),
];

/// The status and count of passes of each program on these orders, within 256 MiB.
async fn order(toolchains: &Toolchains, orders: &[&str], status: Status, passed: usize) {
    let tests =
        Tests::Stdio(orders.iter().map(|order| Case::new(format!("{order}\n"), "done")).collect());
    let seconds = if status == Status::Timeout { 0.5 } else { 5.0 };
    let limits = limits(|limits| (limits.memory_mib, limits.seconds) = (256, seconds));
    let grade = async |(language, code)| {
        let verdict = run(toolchains, language, &Program::new(code, &tests, &limits)).await;
        assert_eq!((verdict.status, verdict.passed), (status, passed), "{orders:?}\n{verdict:?}");
    };
    join_all(PROGRAMS.map(grade)).await;
}

#[tokio::test]
#[ignore = "needs scripts/toolchains.sh"]
async fn no_misbehaving_program_passes_or_leaves_anything() {
    if rerun::role().is_none() {
        let folder = tempfile::tempdir().unwrap();
        return rerun::assert_passes(
            rerun::this_test("alone").env("TMPDIR", folder.path()).env(KEY, "secret"),
        );
    }
    let toolchains = toolchains(&[]);
    // In measure, each deed works.
    let allowed = [
        "read /etc/ld.so.cache",
        "write file",
        "variable HOME",
        "spawn 2",
        "print 9",
        "grow 32",
        "sleep 0",
        "spin 0",
    ];
    order(&toolchains, &allowed, Status::Ok, allowed.len()).await;
    let descriptors = entries("/proc/self/fd");
    {
        // It is beside the caches, in the home folder.
        let home = tempfile::tempdir_in(dirs::cache_dir().unwrap().join("temper")).unwrap();
        let tests = home.path().join("tasks.jsonl");
        fs::write(&tests, "secret").unwrap();
        let other = toolchains.sandbox().open(&SandboxSpec::default()).await.unwrap();
        other.put("main.py", b"secret").await.unwrap();
        let others = fs::read_dir(std::env::temp_dir()).unwrap().next().unwrap().unwrap().path();
        let others = others.join("work/main.py");
        assert!(others.exists());
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let mut bystander = std::process::Command::new("sleep").arg("120").spawn().unwrap();
        let forbidden = [
            format!("read {}", tests.display()),
            format!("read {}", others.display()),
            format!("read /proc/{}/environ", bystander.id()),
            format!("write {}", tests.display()),
            format!("write {}", home.path().join("new").display()),
            format!("variable {KEY}"),
            format!("connect {}", listener.local_addr().unwrap().port()),
            format!("kill {}", bystander.id()),
            "spawn 100".into(),
        ];
        order(&toolchains, &forbidden.each_ref().map(String::as_str), Status::RuntimeError, 0)
            .await;
        assert!(bystander.try_wait().unwrap().is_none());
        bystander.kill().and_then(|()| bystander.wait()).unwrap();
        listener.set_nonblocking(true).unwrap();
        assert_eq!(listener.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
        assert_eq!((entries(&home), fs::read_to_string(tests).unwrap().as_str()), (1, "secret"));
        other.close().await.unwrap();
    }
    order(&toolchains, &["print 100000"], Status::OutputLimit, 0).await;
    order(&toolchains, &["grow 1024"], Status::MemoryLimit, 0).await;
    order(&toolchains, &["sleep 20"], Status::Timeout, 0).await;
    order(&toolchains, &["spin 20"], Status::Timeout, 0).await;

    assert_eq!((entries("/proc/self/fd"), entries(std::env::temp_dir())), (descriptors, 0));
    // Python's fork server lives as long as the sandbox.
    assert_eq!(children().len(), 1);
    drop(toolchains);
    assert_eq!(children().len(), 0);
}
