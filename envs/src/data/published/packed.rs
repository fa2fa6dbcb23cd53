//! Tests packed as base64 of zlib of a pickle of one JSON string.
//!
//! A pickle is a program. This follows only the steps that store a string, and refuses all others.

use std::io::Read;

use anyhow::{Context, Result, anyhow, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use flate2::read::ZlibDecoder;

use crate::data::fields::{MAX_TASK_MIB, json};

const PROTO: u8 = 0x80;
const FRAME: u8 = 0x95;
const MEMOIZE: u8 = 0x94;
const BINPUT: u8 = b'q';
const SHORT_BINUNICODE: u8 = 0x8c;
const BINUNICODE: u8 = b'X';
const BINUNICODE8: u8 = 0x8d;
const STOP: u8 = b'.';

/// Whether `text` starts as base64 of zlib does.
pub(super) fn is_packed(text: &str) -> bool {
    text.len() > 16 && ["eJ", "eN", "eA", "eF"].iter().any(|start| text.starts_with(start))
}

/// The JSON text inside `text`, which errors call `key`.
pub(super) fn unpack(key: &str, text: &str) -> Result<String> {
    let unpack = || -> Result<String> {
        let compressed = BASE64_STANDARD.decode(text.trim()).context("it is not JSON or base64")?;
        let limit = MAX_TASK_MIB << 20;
        let mut pickle = Vec::new();
        let mut stream = ZlibDecoder::new(&compressed[..]).take(limit as u64 + 1);
        stream.read_to_end(&mut pickle).context("it is not zlib")?;
        ensure!(pickle.len() <= limit, "it unpacks to more than the limit of {MAX_TASK_MIB} MiB");
        let json = pickled_string(&pickle).context("its pickle is not one string")?;
        json::check_depth(json, 0).map_err(|_| anyhow!("it nests too deep"))?;
        Ok(json.into())
    };
    unpack()
        .map_err(|error| anyhow!("`{key}` cannot be decoded: {error}. Restore or remove the row"))
}

fn pickled_string(mut pickle: &[u8]) -> Option<&str> {
    let mut string = None;
    loop {
        let (length_bytes, is_string) = match *pickle.split_off_first()? {
            STOP => return str::from_utf8(string?).ok(),
            MEMOIZE => (0, false),
            PROTO | BINPUT => (1, false),
            FRAME => (8, false),
            SHORT_BINUNICODE if string.is_none() => (1, true),
            BINUNICODE if string.is_none() => (4, true),
            BINUNICODE8 if string.is_none() => (8, true),
            _ => return None,
        };
        let argument = pickle.split_off(..length_bytes)?;
        if is_string {
            let length = argument.iter().rfold(0, |high, byte| high << 8 | u64::from(*byte));
            string = Some(pickle.split_off(..usize::try_from(length).ok()?)?);
        }
    }
}
