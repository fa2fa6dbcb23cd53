//! A signal's effect, in a child process that sends it to itself.

#![cfg(unix)]

use std::process::Command;
use std::time::Duration;

use rlcore::signals::unless_stopped;

const CHILD: &str = "RLCORE_TEST_CHILD";

/// The exit status of this file's test `name`, in a process of its own.
fn status_of(name: &str) -> Option<i32> {
    let mut child = Command::new(std::env::current_exe().unwrap());
    child.args(["--exact", &format!("signals::{name}")]).env(CHILD, "1");
    child.output().unwrap().status.code()
}

fn terminate() {
    assert!(Command::new("sh").args(["-c", "kill -s TERM $PPID"]).status().unwrap().success());
}

#[tokio::test]
async fn a_signal_between_two_waits_ends_the_process() {
    if std::env::var_os(CHILD).is_none() {
        return assert_eq!(status_of("a_signal_between_two_waits_ends_the_process"), Some(1));
    }
    unless_stopped(async { Ok(()) }).await.unwrap();
    terminate();
    std::thread::sleep(Duration::from_secs(30));
}

#[tokio::test]
async fn a_repeated_signal_does_not_cut_the_clean_up_short() {
    if std::env::var_os(CHILD).is_none() {
        return assert_eq!(status_of("a_repeated_signal_does_not_cut_the_clean_up_short"), Some(0));
    }
    let work = async {
        terminate();
        std::future::pending::<anyhow::Result<()>>().await
    };
    assert!(unless_stopped(work).await.is_err());
    terminate();
    std::thread::sleep(Duration::from_millis(200));
}
