//! `temper-worker --relay`: forwards stdin and stdout to a TCP connection to a worker.

use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};

use anyhow::{Context as _, Result};

/// Returns when either side has closed.
pub fn relay(address: SocketAddr) -> Result<()> {
    let mut from =
        TcpStream::connect(address).with_context(|| format!("no worker at {address}"))?;
    from.set_nodelay(true)?;
    let mut to = from.try_clone()?;
    std::thread::spawn(move || {
        let _ = copy_unbuffered(&mut io::stdin(), &mut to);
        let _ = to.shutdown(Shutdown::Both);
    });
    Ok(copy_unbuffered(&mut from, &mut io::stdout())?)
}

/// Unlike `io::copy`, it flushes after every read.
fn copy_unbuffered(from: &mut impl Read, to: &mut impl Write) -> io::Result<()> {
    let mut buffer = vec![0; 1 << 16];
    loop {
        let count = from.read(&mut buffer)?;
        if count == 0 {
            return Ok(());
        }
        to.write_all(&buffer[..count])?;
        to.flush()?;
    }
}
