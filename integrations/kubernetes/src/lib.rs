//! Sandboxes in pods of agent-sandbox.
