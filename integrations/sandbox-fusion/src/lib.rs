//! Judging on SandboxFusion's servers.
