//! Reading the WebSocket on which Ray sends a job's log. Nothing is sent back.

use anyhow::{Result, ensure};
use tokio::io::{AsyncRead, AsyncReadExt};

const CLOSE: u8 = 8;
const MAX_FRAME_BYTES: u64 = 64 << 20;

/// The next piece of text, or `None` once the server has closed the stream (RFC 6455, section 5.2).
pub(crate) async fn next(stream: &mut (impl AsyncRead + Unpin)) -> Result<Option<Vec<u8>>> {
    loop {
        let opcode = stream.read_u8().await? & 0x0f;
        let length = match stream.read_u8().await? {
            126 => stream.read_u16().await?.into(),
            127 => stream.read_u64().await?,
            short => {
                ensure!(short < 128, "the server has masked a frame");
                short.into()
            }
        };
        ensure!(length <= MAX_FRAME_BYTES, "a frame of the log has {length} bytes");
        let mut payload = vec![0; length.try_into()?];
        stream.read_exact(&mut payload).await?;
        match opcode {
            ..CLOSE => return Ok(Some(payload)),
            CLOSE => return Ok(None),
            _ => {}
        }
    }
}
