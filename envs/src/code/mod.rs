//! Code tasks and questions: code extraction, their envs and rewards, evaluation protocols, and the
//! teacher. It builds on `data`.

pub(crate) mod env;
pub(crate) mod extract;
pub(crate) mod grader;
pub(crate) mod prompt;
pub(crate) mod proof;
pub(crate) mod protocol;
mod question;
pub(crate) mod rewards;
pub(crate) mod teacher;
