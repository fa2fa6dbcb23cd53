//! What a sampler keeps between the turns of a conversation.

use std::any::Any;
use std::sync::{Arc, OnceLock};

/// A place for a sampler to keep something, such as its claim on a KV cache, until the conversation
/// ends. Clones share it, and the last one drops it.
#[derive(Clone, Debug, Default)]
pub struct ConversationCache(Arc<OnceLock<Box<dyn Any + Send + Sync>>>);

impl ConversationCache {
    /// What is kept, which `make` gives the first time. `None` if that is of another type.
    pub fn get_or_make<T: Any + Send + Sync>(&self, make: impl FnOnce() -> T) -> Option<&T> {
        self.0.get_or_init(|| Box::new(make())).downcast_ref()
    }
}
