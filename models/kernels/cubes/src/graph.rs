//! Recording launches once, to replay them with new inputs.
//!
//! Decoding one token of a 7B model takes about 400 launches, and the host would need longer to queue
//! them than a card to run them.

#![allow(unsafe_code)]

use burn_cubecl::tensor::CubeTensor;

use crate::memory::{Failure, cause};

/// Recorded launches. CubeCL keeps all memory that they touch in place, and from any other use, for as
/// long as this lives.
pub struct Graph(cubecl::client::Graph);

impl Graph {
    /// Runs `work` once on the device of `like`, so that the pool has room for it, and then records
    /// it. Its result is written by each replay. `work` must neither upload nor read.
    ///
    /// After a failure, whatever `work` writes counts as unwritten.
    pub fn record(
        like: &CubeTensor,
        mut work: impl FnMut() -> CubeTensor + Send,
    ) -> Result<(Self, CubeTensor), Failure> {
        let client = &like.client;
        let record = |()| {
            client.graph_prepare()?;
            if let Err(error) = client.check([&work().handle]) {
                // This only undoes the preparation. A capture would fail too, and hide the cause.
                let _ = client.stop_capture();
                return Err(error);
            }
            client.start_capture()?;
            let result = work();
            Ok((Self(client.stop_capture()?), result))
        };
        // Another thread's launches would be recorded too. And only with buffers of exactly their size
        // is the second run sure to fit in what the first has left.
        let recorded = client.exclusive(|| client.memory_persistent_allocation((), record));
        recorded.flatten().map_err(|error| cause(&error))
    }

    /// Queues the launches again.
    pub fn replay(&self) -> Result<(), Failure> {
        // SAFETY: the graph guards its buffers' pages, and all work on the device is on one stream.
        unsafe { self.0.replay() }.map_err(|error| cause(&error))
    }
}
