//! The tree of processes, from `/proc`.

use std::collections::BTreeMap;
use std::{fs, io, process};

/// `EPERM`, `ENOENT` and `ESRCH`.
const GONE_OR_HIDDEN: [i32; 3] = [1, 2, 3];

/// Our descendants, zombies included, but for `spared` and its own.
pub(crate) fn descendants(spared: Option<i32>) -> io::Result<Vec<i32>> {
    let mut children = BTreeMap::<i32, Vec<i32>>::new();
    for entry in fs::read_dir("/proc")? {
        let pid = entry?.file_name().to_str().and_then(|name| name.parse().ok());
        let Some(pid) = pid.filter(|&pid| Some(pid) != spared) else { continue };
        match fs::read(format!("/proc/{pid}/stat")) {
            Ok(stat) => children.entry(parent(&stat).unwrap_or(0)).or_default().push(pid),
            Err(error) if GONE_OR_HIDDEN.map(Some).contains(&error.raw_os_error()) => {}
            Err(error) => return Err(error),
        }
    }
    let mut found = Vec::new();
    let mut pending = vec![process::id() as i32];
    while let Some(pid) = pending.pop() {
        let born = children.remove(&pid).unwrap_or_default();
        found.extend(&born);
        pending.extend(born);
    }
    Ok(found)
}

/// How many of the container's processes the kernel has killed for want of memory.
pub(crate) fn memory_kills() -> u64 {
    let count = |file| number(file, "oom_kill ");
    count("memory.events").or_else(|| count("memory/memory.oom_control")).unwrap_or(0)
}

/// Whether the container has ever been at its own limit. If not, it was the machine that ran short.
pub(crate) fn has_been_full() -> bool {
    let [peak, limit] =
        ["max_usage", "limit"].map(|name| number(&format!("memory/memory.{name}_in_bytes"), ""));
    let on_v1 = peak.zip(limit).map(|(peak, limit)| peak >= limit - limit / 16);
    number("memory.events", "oom ").map(|times| times > 0).or(on_v1).unwrap_or(true)
}

/// What follows `key` in one of the cgroup's files.
fn number(file: &str, key: &str) -> Option<u64> {
    let text = fs::read_to_string(format!("/sys/fs/cgroup/{file}")).ok()?;
    text.lines().find_map(|line| line.strip_prefix(key)?.parse().ok())
}

fn parent(stat: &[u8]) -> Option<i32> {
    // The name before the last bracket is any bytes that the process likes.
    let after_name = stat.rsplit(|&byte| byte == b')').next()?;
    str::from_utf8(after_name).ok()?.split_whitespace().nth(1)?.parse().ok()
}
