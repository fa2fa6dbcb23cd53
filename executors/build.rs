//! Builds what the library embeds: `init/` as a static program, which runs in any Linux image, and
//! the library that C# completions preload.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

const MAIN_STACK: &str = "src/languages/harness/csharp/main_stack.rs";

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=init");
    println!("cargo::rerun-if-changed={MAIN_STACK}");
    let folder = PathBuf::from(variable("OUT_DIR")?);
    let library = folder.join("main_stack.so");
    if variable("CARGO_CFG_TARGET_OS")? != "linux" {
        return fs::write(library, []);
    }
    if !compile(MAIN_STACK, &["--crate-type=cdylib", "-Ctarget-feature=-crt-static"], &library)? {
        return Err(io::Error::other(format!("cannot build {MAIN_STACK}")));
    }
    let program = folder.join("init");
    // Some systems package the static C library apart, and only containers need it.
    if !compile("init/main.rs", &["-Ctarget-feature=+crt-static"], &program)? {
        println!("cargo::warning=no static program can be linked, so containers will be refused");
        fs::write(program, [])?;
    }
    Ok(())
}

/// Whether it succeeded.
fn compile(source: &str, flags: &[&str], product: &Path) -> io::Result<bool> {
    let mut rustc = Command::new(variable("RUSTC")?);
    rustc.args([source, "--edition=2024", "--target", &variable("TARGET")?]);
    rustc.args(["-Copt-level=1", "-Cpanic=abort", "-Cstrip=symbols"]);
    rustc.args(flags).arg("-o").arg(product);
    rustc.args(variable("RUSTC_LINKER").ok().map(|linker| format!("-Clinker={linker}")));
    Ok(rustc.status()?.success())
}

fn variable(name: &str) -> io::Result<String> {
    env::var(name).map_err(io::Error::other)
}
