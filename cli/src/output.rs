//! Results go to stdout, and logs to stderr.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};

use anyhow::Result;
use rltrain::progress;
use serde::Serialize;

/// Prints a result on a line: `row` if `--json` was given, and otherwise `text`.
pub(crate) fn print_result(json: bool, row: impl Serialize, text: impl Display) -> Result<()> {
    let line = if json { serde_json::to_string(&row)? } else { for_stdout(&text.to_string()) };
    print(format_args!("{line}\n"))
}

/// Text from a model or its program stays text: it must not drive a terminal.
pub(crate) fn for_stdout(text: &str) -> String {
    if !io::stdout().is_terminal() {
        return text.into();
    }
    text.replace(|c: char| c.is_control() && !"\n\t".contains(c), "\u{fffd}")
}

/// Writes to stdout at once, and unlike `print!` does not panic when that is closed.
pub(crate) fn print(text: impl Display) -> Result<()> {
    let mut stdout = io::stdout();
    match progress::suspend(|| write!(stdout, "{text}").and_then(|()| stdout.flush())) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {
            Err(anyhow::Error::new(error).context(StdoutClosed))
        }
        written => Ok(written?),
    }
}

/// Writes a line to stderr, whatever the log's level.
pub(crate) fn log(line: impl Display) {
    let _ = Log.write_all(format!("{line}\n").as_bytes());
}

#[derive(Debug)]
pub(crate) struct StdoutClosed;

impl Display for StdoutClosed {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("stdout is closed")
    }
}

/// stderr, clear of the progress bars.
pub(crate) struct Log;

impl Write for Log {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        progress::suspend(|| io::stderr().write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        io::stderr().flush()
    }
}
