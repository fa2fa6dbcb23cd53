//! Builds `init/` as a static program, which runs in any Linux image.

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs, io};

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=init");
    let variable = |name| env::var(name).map_err(io::Error::other);
    if variable("CARGO_CFG_TARGET_OS")? != "linux" {
        return Ok(());
    }
    let program = PathBuf::from(variable("OUT_DIR")?).join("init");
    let mut rustc = Command::new(variable("RUSTC")?);
    rustc.args(["init/main.rs", "--edition=2024", "--target", &variable("TARGET")?]);
    rustc.args(["-Copt-level=1", "-Cpanic=abort", "-Cstrip=symbols"]);
    rustc.args(["-Ctarget-feature=+crt-static", "-o"]).arg(&program);
    rustc.args(variable("RUSTC_LINKER").ok().map(|linker| format!("-Clinker={linker}")));
    // Some systems package the static C library apart, and only containers need it.
    if !rustc.status()?.success() {
        println!("cargo::warning=no static program can be linked, so containers will be refused");
        fs::write(program, [])?;
    }
    Ok(())
}
