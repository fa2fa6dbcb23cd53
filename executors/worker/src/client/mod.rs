//! The `remote` sandbox, and the parts of any sandbox that sends its work to workers.

mod executor;
mod http;
mod sandbox;
mod workspace;

pub use axum::body::Bytes;

pub use self::executor::{Dispatcher, RemoteExecutors};
pub use self::http::{Request, WorkerClient, direct_client};
pub use self::workspace::Lease;
