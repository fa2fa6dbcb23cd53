//! Sandboxes on Modal.
