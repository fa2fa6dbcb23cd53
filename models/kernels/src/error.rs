//! Device errors.

use std::fmt;

/// Why work on a device failed.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum DeviceError {
    /// Less work at a time may succeed.
    OutOfMemory,
    /// The device's message.
    Other(String),
}

impl fmt::Display for DeviceError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::OutOfMemory => f.write_str("the device ran out of memory"),
            Self::Other(message) => write!(f, "the device failed: {message}"),
        }
    }
}

impl std::error::Error for DeviceError {}
