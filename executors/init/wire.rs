//! The messages between Temper and a container's init. Both are built with this file.

use std::io::{self, Read};

/// Where the init is mounted, apart from the image's own files.
pub(crate) const INIT: &str = "/dev/temper-init";
/// With a port's number, where the socket of a service of the host is mounted.
pub(crate) const SERVICE_PREFIX: &str = "/dev/temper-service-";

/// What a message means, and its fields.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Kind {
    /// The image's user, the working folder, then further folders.
    Prepare,
    /// Starts the image's entry point, and does not wait. Fields as for `Run`.
    Enter,
    /// User, seconds, output limit, number of arguments, the arguments, then `NAME=value`s. The
    /// body is the input.
    Run,
    /// Kills the `Run` with this id. It has no reply of its own.
    Stop,
    /// Path and mode. The body is the file.
    Put,
    /// Path and limit. The file comes as `Stdout`, and `Done` has a field if there was one.
    Get,
    Halt,
    Stdout,
    Stderr,
    /// Ends a reply. For `Run`: the limit broken, wait status, seconds, CPU seconds and peak KiB.
    Done,
    /// Ends a reply, with the reason.
    Failed,
}

/// The start of a message, which `body_bytes` more bytes follow.
pub(crate) struct Header {
    pub(crate) kind: Kind,
    /// Chosen by a request, and repeated in its reply.
    pub(crate) id: u64,
    pub(crate) fields: Vec<String>,
    pub(crate) body_bytes: u64,
}

pub(crate) fn encode(kind: Kind, id: u64, fields: &[String], body: &[u8]) -> Vec<u8> {
    let words = [kind as u64, id, fields.len() as u64, body.len() as u64];
    let mut bytes: Vec<u8> = words.into_iter().flat_map(u64::to_le_bytes).collect();
    for field in fields {
        bytes.extend((field.len() as u64).to_le_bytes());
        bytes.extend(field.as_bytes());
    }
    bytes.extend(body);
    bytes
}

impl Header {
    pub(crate) fn read(input: &mut impl Read) -> io::Result<Self> {
        use Kind::*;
        let kinds = [Prepare, Enter, Run, Stop, Put, Get, Halt, Stdout, Stderr, Done, Failed];
        let number = word(input)?;
        let kind = kinds.into_iter().find(|&kind| kind as u64 == number);
        let kind = kind.ok_or(io::ErrorKind::InvalidData)?;
        let (id, count, body_bytes) = (word(input)?, word(input)?, word(input)?);
        let field = |_| {
            let length = word(input)?;
            io::read_to_string(input.by_ref().take(length))
        };
        Ok(Self { kind, id, fields: (0..count).map(field).collect::<Result<_, _>>()?, body_bytes })
    }
}

fn word(input: &mut impl Read) -> io::Result<u64> {
    let mut bytes = [0; 8];
    input.read_exact(&mut bytes)?;
    Ok(u64::from_le_bytes(bytes))
}
