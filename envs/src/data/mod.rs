//! Task data: the typed specs of tasks, and every reader of files, rows, published sets and Harbor
//! folders. Nothing here samples a model or runs code.

pub(crate) mod completions;
pub(crate) mod convert;
pub(crate) mod curriculum;
pub(crate) mod dataset;
pub(crate) mod duplicates;
pub(crate) mod fields;
mod files;
mod mix;
pub(crate) mod native;
mod published;
pub(crate) mod shell;
pub(crate) mod source;
pub(crate) mod spec;
pub(crate) mod split;
pub(crate) mod text;
