//! Single PTX instructions. An address in shared memory is a byte offset.
//!
//! CubeCL takes an `asm` with no options to read and write every buffer of its kernel, and would then
//! blame them all for a failure. So each of these says what it touches.

use cubecl::intrinsic;
use cubecl::prelude::*;
use cubecl_cpp::cuda::ptx::generic_to_shared;

/// Threads in a warp.
pub(super) const WARP: usize = 32;

/// Sixteen bytes, the most that a thread moves at once: eight bf16, or a fragment of a 16 by 16 tile.
pub(super) type Chunk = Vector<u32, Const<4>>;
/// Four f32, such as a thread's part of a 16 by 8 tile of sums.
pub(super) type Sums = Vector<f32, Const<4>>;
/// Four bf16, or the bits of two f32.
pub(super) type Pair = Vector<u32, Const<2>>;

/// Reserves shared memory, and returns its address.
#[cube]
pub(super) fn reserve_shared(#[comptime] bytes: usize) -> usize {
    let memory = Shared::<[u32]>::new_aligned_slice(comptime![bytes / 4], 128usize);
    let start: *const u32 = &memory[0];
    generic_to_shared::<u32>(start) as usize
}

/// `sums` plus a 16 by 16 tile times a 16 by 8 one, whose two registers follow.
#[cube]
pub(super) fn mma(left: Chunk, first: u32, second: u32, sums: Sums) -> Sums {
    let result: Sums;
    gpu_asm!(
        "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {d}, {a}, {{{b0}, {b1}}}, {c};",
        d = out(_) result, a = in(_) read::<Chunk>(left), b0 = in(_) read::<u32>(first), b1 = in(_) read::<u32>(second), c = in(_) read::<Sums>(sums),
        options(nomem),
    );
    result
}

/// Four 8 by 8 matrices. Each thread names one of their 32 rows.
#[cube]
pub(super) fn load_matrices(row: usize, #[comptime] transposed: bool) -> Chunk {
    let how = comptime![if transposed { ".trans" } else { "" }];
    let result: Chunk;
    gpu_asm!(
        "ldmatrix.sync.aligned.m8n8.x4{how}.shared.b16 {d}, [{row}];",
        d = out(_) result, row = in(_) read::<usize>(row), options(explicit_mem),
    );
    result
}

/// Starts to copy `from[at]` to shared memory, or zeros unless it is `present`. Then nothing is read.
#[cube]
pub(super) fn copy_async<T: CubePrimitive>(to: usize, from: &[T], at: usize, present: bool) {
    let size = T::size();
    let cache = comptime![if size == 16 { "cg" } else { "ca" }];
    let source = &from[at];
    let filled = select(present, size, 0usize);
    gpu_asm!(
        "cp.async.{cache}.shared.global [{to}], [{source}], {size}, {filled};",
        to = in(_) read::<usize>(to), source = mem_in(_) source, filled = in(_) filled, options(explicit_mem),
    );
}

/// Makes a group of this thread's copies since the last one.
#[cube]
pub(super) fn commit_copies() {
    gpu_asm!("cp.async.commit_group;", options(explicit_mem));
}

/// Waits for all but the `pending` newest groups of this thread.
#[cube]
pub(super) fn await_copies(#[comptime] pending: usize) {
    gpu_asm!("cp.async.wait_group {pending};", options(explicit_mem));
}

#[cube]
pub(super) fn load_chunk(at: usize) -> Chunk {
    let result: Chunk;
    gpu_asm!("ld.shared.v4.b32 {}, [{}];", out(_) result, in(_) read::<usize>(at), options(explicit_mem));
    result
}

#[cube]
pub(super) fn load_floats(at: usize) -> Sums {
    let result: Sums;
    gpu_asm!("ld.shared.v4.f32 {}, [{}];", out(_) result, in(_) read::<usize>(at), options(explicit_mem));
    result
}

#[cube]
pub(super) fn store_floats(at: usize, first: f32, second: f32) {
    gpu_asm!(
        "st.shared.v2.f32 [{}], {{{}, {}}};",
        in(_) read::<usize>(at), in(_) read::<f32>(first), in(_) read::<f32>(second), options(explicit_mem),
    );
}

/// Writes past the multiprocessor's own cache, for another cube to read.
#[cube]
pub(super) fn publish(to: &mut [Sums], at: usize, value: Sums) {
    let target = &mut to[at];
    gpu_asm!("st.global.cg.v4.f32 [{}], {};", mem_out(_) target, in(_) read::<Sums>(value), options(explicit_mem));
}

/// Reads what another cube has published.
#[cube]
pub(super) fn fetch_published(from: &[Sums], at: usize) -> Sums {
    let source = &from[at];
    let result: Sums;
    gpu_asm!("ld.global.cg.v4.f32 {}, [{}];", out(_) result, mem_in(_) source, options(explicit_mem));
    result
}

/// Orders this thread's reads and writes for the whole device.
#[cube]
pub(super) fn fence() {
    gpu_asm!("fence.acq_rel.gpu;", options(explicit_mem));
}

/// Counts one of `count` arrivals, and says whether it is the last, which resets the counter.
///
/// CubeCL is not told of this write. The counters outlive a pass, and it would hold a pass that failed
/// against every later one.
#[cube]
pub(super) fn arrive(counters: &[u32], at: usize, count: usize) -> bool {
    let (counter, last) = (&counters[at], count as u32 - 1);
    let before: u32;
    gpu_asm!(
        "atom.global.inc.u32 {}, [{}], {};",
        out(_) before, mem_in(_) counter, in(_) last, options(explicit_mem),
    );
    before == last
}

/// Four of the eight bytes of `low` and `high`, each named by a nibble of `picks`.
#[cube]
pub(super) fn permute(low: u32, high: u32, picks: u32) -> u32 {
    let result: u32;
    gpu_asm!(
        "prmt.b32 {}, {}, {}, {};",
        out(_) result, in(_) read::<u32>(low), in(_) read::<u32>(high), in(_) read::<u32>(picks), options(pure, nomem),
    );
    result
}

/// Two values, rounded to bf16.
#[cube]
pub(super) fn pack(first: f32, second: f32) -> u32 {
    let result: u32;
    gpu_asm!(
        "cvt.rn.bf16x2.f32 {}, {}, {};",
        out(_) result, in(_) read::<f32>(second), in(_) read::<f32>(first), options(pure, nomem),
    );
    result
}

/// The first or the second bf16 of a word.
#[cube]
pub(super) fn unpack(word: u32, #[comptime] which: usize) -> f32 {
    f32::reinterpret(if comptime![which == 0] { word << 16 } else { word & 0xffff_0000u32 })
}

#[cube]
pub(super) fn pack_four(values: Sums) -> Pair {
    let mut packed = Pair::empty();
    packed.insert(0usize, pack(values.extract(0usize), values.extract(1usize)));
    packed.insert(1usize, pack(values.extract(2usize), values.extract(3usize)));
    packed
}

#[cube]
pub(super) fn unpack_four(packed: Pair) -> Sums {
    let mut values = Sums::empty();
    #[unroll]
    for at in 0..4usize {
        values.insert(at, unpack(packed.extract(comptime![at / 2]), comptime![at % 2]));
    }
    values
}

#[cube]
pub(super) fn exp2(power: f32) -> f32 {
    let result: f32;
    gpu_asm!("ex2.approx.ftz.f32 {}, {};", out(_) result, in(_) read::<f32>(power), options(pure, nomem));
    result
}

/// The sum over each `lanes` neighbouring threads. The whole warp must call it.
#[cube]
pub(super) fn sum_over(value: f32, #[comptime] lanes: u32) -> f32 {
    let mut sum = value;
    #[unroll]
    for level in 0..comptime![lanes.ilog2()] {
        sum += exchange(sum, comptime![1u32 << level]);
    }
    sum
}

/// The largest among each `lanes` neighbouring threads. The whole warp must call it.
#[cube]
pub(super) fn max_over(value: f32, #[comptime] lanes: u32) -> f32 {
    let mut top = value;
    #[unroll]
    for level in 0..comptime![lanes.ilog2()] {
        top = max(top, exchange(top, comptime![1u32 << level]));
    }
    top
}

/// CubeCL's own shuffle takes whichever threads happen to be active. This one waits for all.
#[cube]
fn exchange(value: f32, #[comptime] distance: u32) -> f32 {
    let bits = u32::reinterpret(value);
    let result: u32;
    gpu_asm!(
        "shfl.sync.bfly.b32 {}, {}, {distance}, 31, 0xffffffff;",
        out(_) result, in(_) bits, options(nomem),
    );
    f32::reinterpret(result)
}

/// A variable's value. `gpu_asm!` would pass the address of one that is mutable.
#[cube]
fn read<T: CubePrimitive>(variable: T) -> T {
    intrinsic!(|scope| variable.read_value(scope).into())
}
