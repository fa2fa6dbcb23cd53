//! Assembles seccomp filters, because seccompiler cannot express user notification.
//!
//! For each command, the kernel compiles the filter and runs it on every call number. So the
//! filter is a binary search, and calls that are treated alike share their instructions.

use anyhow::{Context as _, Result};
use libc::{
    BPF_ABS, BPF_ALU, BPF_AND, BPF_JEQ, BPF_JGE, BPF_JMP, BPF_LD, BPF_RET, BPF_W, sock_filter,
};

/// Calls from `first` up to the next range's, and where their body starts among the bodies.
struct Range {
    first: u32,
    body: usize,
}

/// A filter that runs the nth body for call n, and the last body for every later call too. It
/// kills a process that calls as another architecture.
pub(crate) fn program(
    architecture: u32,
    bodies: impl Iterator<Item = Vec<sock_filter>>,
) -> Result<Vec<sock_filter>> {
    let mut ranges = Vec::<Range>::new();
    let mut shared = Vec::new();
    for (first, wanted) in (0..).zip(bodies) {
        let found = shared.windows(wanted.len()).position(|known| same(known, &wanted));
        let body = found.unwrap_or(shared.len());
        if found.is_none() {
            shared.extend(wanted);
        }
        if ranges.last().is_none_or(|last| last.body != body) {
            ranges.push(Range { first, body });
        }
    }
    let kill = ret(libc::SECCOMP_RET_KILL_PROCESS);
    let mut program = vec![load(4), jump(BPF_JEQ, architecture, 1, 0), kill, load(0)];
    // A search among n ranges has n - 1 tests.
    let bodies_at = program.len() + ranges.len() - 1;
    search(&ranges, bodies_at, &mut program)?;
    program.extend(shared);
    Ok(program)
}

pub(crate) fn same(a: &[sock_filter], b: &[sock_filter]) -> bool {
    let fields = |line: &sock_filter| (line.code, line.jt, line.jf, line.k);
    a.iter().map(fields).eq(b.iter().map(fields))
}

/// Returns `then` if the masked low word of an argument is among `values`.
pub(crate) fn choose(
    argument: u32,
    mask: u32,
    values: &[u32],
    then: u32,
    other: u32,
) -> Vec<sock_filter> {
    let mut body = vec![load(16 + 8 * argument), statement(BPF_ALU | BPF_AND, mask)];
    for (index, &value) in values.iter().enumerate() {
        body.push(jump(BPF_JEQ, value, (values.len() - index) as u8, 0));
    }
    body.extend([ret(other), ret(then)]);
    body
}

/// Loads a word of `seccomp_data`: the call is at 0, the architecture at 4, arguments from 16.
pub(crate) fn load(offset: u32) -> sock_filter {
    statement(BPF_LD | BPF_W | BPF_ABS, offset)
}

pub(crate) fn ret(action: u32) -> sock_filter {
    statement(BPF_RET, action)
}

fn statement(code: u32, k: u32) -> sock_filter {
    sock_filter { code: code as u16, jt: 0, jf: 0, k }
}

pub(crate) fn jump(test: u32, k: u32, skip_if_true: u8, skip_if_false: u8) -> sock_filter {
    sock_filter { code: (BPF_JMP | test) as u16, jt: skip_if_true, jf: skip_if_false, k }
}

fn search(ranges: &[Range], bodies_at: usize, program: &mut Vec<sock_filter>) -> Result<()> {
    if ranges.len() < 2 {
        return Ok(());
    }
    let (low, high) = ranges.split_at(ranges.len() / 2);
    let next = program.len() + 1;
    let skip = |half: &[Range], tests_before: usize| {
        let skip = if let [only] = half { bodies_at + only.body - next } else { tests_before };
        u8::try_from(skip).context("the seccomp filter is too long for its jumps")
    };
    program.push(jump(BPF_JGE, high[0].first, skip(high, low.len() - 1)?, skip(low, 0)?));
    search(low, bodies_at, program)?;
    search(high, bodies_at, program)
}

/// What remains of a program once its search has dealt with `call`.
#[cfg(test)]
pub(crate) fn follow(program: &[sock_filter], call: u32) -> &[sock_filter] {
    let mut rest = &program[4..];
    while u32::from(rest[0].code) == BPF_JMP | BPF_JGE {
        rest = &rest[1 + usize::from(if call >= rest[0].k { rest[0].jt } else { rest[0].jf })..];
    }
    rest
}
