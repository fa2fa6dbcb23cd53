//! Notes the commit that is being built, for each run's record, and where it was cloned from, for
//! `temper new`.

use std::path::Path;
use std::process::Command;

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    // A copy inside some other repository must not take that one's commit.
    if !Path::new("../.git").exists() {
        return;
    }
    if let Some(commit) = git(&["rev-parse", "HEAD"]) {
        println!("cargo::rustc-env=TEMPER_COMMIT={commit}");
    }
    if let Some(origin) = git(&["remote", "get-url", "origin"]).and_then(|url| public_url(&url)) {
        println!("cargo::rustc-env=TEMPER_ORIGIN={origin}");
    }
    // The first grows whenever HEAD moves.
    for file in ["logs/HEAD", "config"] {
        let path = git(&["rev-parse", "--git-path", file]);
        if let Some(path) = path.filter(|path| Path::new(path).exists()) {
            println!("cargo::rerun-if-changed={path}");
        }
    }
}

/// A remote as a URL that Cargo takes, without credentials. `None` for a folder on this machine.
fn public_url(remote: &str) -> Option<String> {
    let Some((scheme, rest)) = remote.split_once("://") else {
        // git's short form of ssh, `USER@HOST:PATH`.
        let (login, path) = remote.split_once(':').filter(|(login, _)| login.contains('@'))?;
        return Some(format!("ssh://{login}/{}", path.trim_start_matches('/')));
    };
    let (user, address) = rest.rsplit_once('@').unwrap_or(("", rest));
    let address = address.split('?').next()?;
    match scheme {
        "file" => None,
        "ssh" if !user.is_empty() => Some(format!("ssh://{}@{address}", user.split(':').next()?)),
        _ => Some(format!("{scheme}://{address}")),
    }
}

fn git(arguments: &[&str]) -> Option<String> {
    let output = Command::new("git").args(arguments).output().ok()?;
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).trim().into())
}
