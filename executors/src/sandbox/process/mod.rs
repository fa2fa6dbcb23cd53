//! Running a command as a supervised process group on Linux, for `landlock`, `unconfined` and
//! `pod`.
//!
//! A command is one process group that it cannot leave. A thread of ours supervises it: seccomp
//! notifies that thread before each fork, and the thread measures the group between notifications.

pub(super) mod attributes;
mod bpf;
mod capabilities;
pub(super) mod cgroup;
pub(super) mod child;
pub(super) mod disk;
pub(super) mod filter;
pub(super) mod folder;
pub(super) mod group;
pub(super) mod hierarchy;
pub(super) mod mount_root;
pub(super) mod namespaces;
mod notifications;
pub(super) mod procfs;
pub(super) mod rlimits;
pub(super) mod spawn;
pub(super) mod supervise;
pub(super) mod system_paths;
pub(super) mod vfork;
pub(super) mod view;
pub(super) mod workspace;
pub(super) mod workspace_user;
