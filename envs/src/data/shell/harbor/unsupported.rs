//! Harbor's features that Temper does not run.

use std::fmt;

use anyhow::Result;

use crate::data::fields::Fields;

/// The error of a sound task that asks for something which we cannot give.
#[derive(Debug)]
pub(crate) struct Unsupported {
    /// Words that follow a count, as in "3 with GPUs".
    pub feature: &'static str,
    /// The key or file that asks for it.
    place: String,
}

impl fmt::Display for Unsupported {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Temper cannot run tasks {} (`{}`)", self.feature, self.place)
    }
}

impl std::error::Error for Unsupported {}

pub(crate) fn refuse_if(
    is_asked: bool,
    feature: &'static str,
    place: impl Into<String>,
) -> Result<()> {
    if is_asked { Err(Unsupported { feature, place: place.into() }.into()) } else { Ok(()) }
}

pub(crate) fn refuse_sidecar(table: &mut Fields) -> Result<()> {
    let is_other = table.filled("service")?.is_some_and(|service| service.trim() != "main");
    refuse_if(is_other, "with Docker Compose", table.path("service"))
}
