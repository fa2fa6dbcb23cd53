//! The first process of each container, which runs commands for Temper over stdin and stdout.
//!
//! It is static and mounted read-only, so it needs nothing of the image. The kernel lets no process
//! in the container signal it, trace it or open its descriptors. When its input ends, as it does
//! however Temper ends, it exits and takes the container with it.
//!
//! With arguments it is instead a relay or the parent of one program; see `services` and `parent`.
//! It uses only `std`.

#[cfg(target_os = "linux")]
mod command;
#[cfg(target_os = "linux")]
mod files;
#[cfg(target_os = "linux")]
mod parent;
#[cfg(target_os = "linux")]
mod processes;
#[cfg(target_os = "linux")]
mod server;
#[cfg(target_os = "linux")]
mod services;
#[cfg(target_os = "linux")]
mod sys;
#[cfg(target_os = "linux")]
mod users;
#[cfg(target_os = "linux")]
mod wire;

#[cfg(target_os = "linux")]
fn main() -> std::io::Result<()> {
    let mut arguments = std::env::args_os().skip(1);
    match arguments.next() {
        Some(role) if role == services::RELAY => services::relay(),
        Some(role) => parent::run(&role, arguments.collect()),
        None => server::serve(),
    }
}

#[cfg(not(target_os = "linux"))]
fn main() {}
