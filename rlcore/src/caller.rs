//! The Python module that has started this process, if one has. It reads JSON lines from our stdout,
//! and replies on our stdin.

use std::io::{self, Write};
use std::sync::{Mutex, PoisonError};

use anyhow::{Context, Result, ensure};
use futures::channel::oneshot;

use crate::Json;

/// Whether there is a caller.
pub fn is_present() -> bool {
    std::env::var_os("TEMPER_CALLER").is_some()
}

/// Sends a line, if there is a caller.
pub fn tell(message: &Json) {
    if is_present() {
        // A caller that has gone is noticed when a reply is due.
        let _ = io::stdout().write_all(format!("{message}\n").as_bytes());
    }
}

/// Sends a line, and waits for the one that replies to it.
pub async fn ask(request: Json) -> Result<String> {
    static TURN: Mutex<()> = Mutex::new(());
    let (sender, reply) = oneshot::channel();
    // Unlike a runtime's blocking task, a thread does not hold up a run that a signal stops.
    std::thread::Builder::new().spawn(move || {
        let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        tell(&request);
        let mut line = String::new();
        let _ = sender.send(io::stdin().read_line(&mut line).map(|_| line));
    })?;
    let line = reply.await?.context("cannot read Python's reply")?;
    ensure!(!line.is_empty(), "the Python program has ended");
    Ok(line)
}
