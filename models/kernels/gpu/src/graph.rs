//! Graph capture: launches are captured once, and replayed with new inputs.
//!
//! Decoding one token of a 7B model takes about 400 launches, and the host would need longer to queue
//! them than a GPU to run them.

#![allow(unsafe_code)]

use burn_cubecl::tensor::CubeTensor;

use crate::memory::{DeviceError, cause};

/// Captured launches. CubeCL pins all memory that they touch, and keeps it from any other use, for
/// as long as this lives.
pub struct Graph(cubecl::client::Graph);

impl Graph {
    /// Runs `work` once on the device of `like` to warm up the pool, and then captures it. Each
    /// replay writes its result. `work` must neither upload nor read.
    ///
    /// After a failure, whatever `work` writes counts as unwritten.
    pub fn capture(
        like: &CubeTensor,
        mut work: impl FnMut() -> CubeTensor + Send,
    ) -> Result<(Self, CubeTensor), DeviceError> {
        let client = &like.client;
        let capture = |()| {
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
        // Another thread's launches would be captured too. And only with buffers of exactly their
        // size is the second run sure to fit in what the first has left.
        let recorded = client.exclusive(|| client.memory_persistent_allocation((), capture));
        recorded.flatten().map_err(|error| cause(&error))
    }

    /// Queues the launches again.
    pub fn replay(&self) -> Result<(), DeviceError> {
        // SAFETY: the graph guards its buffers' pages, and all work on the device is on one stream.
        unsafe { self.0.replay() }.map_err(|error| cause(&error))
    }
}
