//! Running tests again in a process of their own, and as an ordinary user.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

/// Tells a test that it is the second run, and which part to play.
const ROLE: &str = "EXECUTORS_TEST_ROLE";
const NOBODY: u32 = 65534;

pub(crate) fn role() -> Option<String> {
    std::env::var(ROLE).ok()
}

/// A command that runs the calling test again.
pub(crate) fn this_test(role: &str) -> Command {
    let mut command = Command::new(std::env::current_exe().unwrap());
    let test = std::thread::current().name().unwrap().to_owned();
    command.args([&test, "--exact", "--nocapture", "--include-ignored"]).env(ROLE, role);
    command
}

pub(crate) fn assert_passes(command: &mut Command) {
    let output = command.output().unwrap();
    let [stdout, stderr] = [&output.stdout, &output.stderr].map(|out| String::from_utf8_lossy(out));
    assert!(output.status.success() && !stdout.contains(" 0 passed"), "{stdout}\n{stderr}");
}

/// A folder that this user can write to, most often under the home folder.
pub(crate) fn private_folder() -> PathBuf {
    if role().is_some() {
        std::env::home_dir().unwrap()
    } else {
        env!("CARGO_TARGET_TMPDIR").into()
    }
}

#[test]
#[ignore = "needs Python 3.10"]
fn python_is_judged_alike_in_its_oldest_version() {
    let oldest = Path::new(env!("CARGO_TARGET_TMPDIR")).join("python310/bin");
    assert!(oldest.join("python3").exists(), "run scripts/python310.sh");
    let mut suite = Command::new(std::env::current_exe().unwrap());
    suite.args(["asserts::", "calls::", "stdio::", "trivial::", "--skip", "languages::"]);
    suite.env("PATH", format!("{}:{}", oldest.display(), std::env::var("PATH").unwrap()));
    assert_passes(&mut suite);
}

#[test]
#[ignore = "needs root"]
fn the_guards_hold_for_an_ordinary_user() {
    assert_eq!(Path::new("/proc/self").metadata().unwrap().uid(), 0, "this test needs root");
    // Root's own Python, and this binary, may lie where nobody else can go.
    let path = "/usr/local/bin:/usr/bin:/bin";
    let mut python = Command::new("python3");
    python
        .args(["-c", "from itertools import pairwise"])
        .env_clear()
        .env("PATH", path)
        .uid(NOBODY)
        .gid(NOBODY);
    let found = python.output().is_ok_and(|output| output.status.success());
    assert!(found, "an ordinary user has no Python 3.10 in {path}");
    let folder = tempfile::tempdir_in("/tmp").unwrap();
    fs::set_permissions(&folder, Permissions::from_mode(0o755)).unwrap();
    let [binary, home, temporary] = ["it", "home", "tmp"].map(|name| folder.path().join(name));
    // Were we to write it, a child starting on another thread could keep it from being run.
    let mut copy = Command::new("install");
    assert!(copy.arg(std::env::current_exe().unwrap()).arg(&binary).status().unwrap().success());
    for folder in [&home, &temporary] {
        fs::create_dir(folder).unwrap();
        chown(folder, Some(NOBODY), Some(NOBODY)).unwrap();
    }
    let mut suite = Command::new(binary);
    suite.args(["attributes::", "guards::", "layers::", "limits::", "terminal::", "workspace::"]);
    // An ordinary user has no cgroup to write to.
    suite.args(["--include-ignored", "--skip", "layers::cgroups::"]);
    suite
        .args(["--skip", "sixty_four_correct_programs"])
        .env_clear()
        .env(ROLE, "user")
        .env("PATH", path);
    suite.env("HOME", &home).env("TMPDIR", &temporary).current_dir(&home);
    assert_passes(suite.uid(NOBODY).gid(NOBODY));
    assert_eq!(temporary.read_dir().unwrap().count(), 0);
}
