// Runs a grid: blocks one after another, and a block's threads as fibers.
//
// A warp's lanes form a ring with the scheduler. Each runs to its next collective and passes to the
// next, and the scheduler then does the collective for them all. A warp goes on like that until it
// reaches a block barrier, so it gets as far ahead of the others as a GPU could let it.

#include <sys/mman.h>
#include <time.h>

#include <cstddef>

#include "emulator.h"

emu::Thread* emu_thread;
emu::Block emu_block;

// Leaves by an indirect jump. The next lane waits at the collective before this one, so a `ret`
// would always be mispredicted.
asm(R"(
  .pushsection .text
  .globl emu_suspend
  .hidden emu_suspend
  .p2align 6
emu_suspend:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15; push %rsi
  mov emu_thread@GOTPCREL(%rip), %rdx
  mov (%rdx), %rax
  mov %rsp, (%rax)
  mov %edi, 16(%rax)
  mov 8(%rax), %rax
  mov %rax, (%rdx)
  mov (%rax), %rsp
  pop %rax; pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  pop %rcx
  jmp *%rcx
  .popsection
)");

namespace emu {
namespace {

static_assert(offsetof(Thread, next) == 8 && offsetof(Thread, site) == 16);

constexpr u32 MOST_THREADS = 1024;
constexpr u32 SAVED_REGISTERS = 7;
// Unoptimised code gives every value of an unrolled kernel its own slot. The odd page spreads the
// stacks over the TLB's sets.
constexpr u64 STACK_BYTES = (2 << 20) + PAGE;
constexpr u64 STACK_GUARD_BYTES = 512 << 10;
constexpr u32 EXITED = site(0, Collective::Exit);
constexpr u32 STARTING = ~0u;

constexpr const char* COLLECTIVE_NAMES[] = {
    "the kernel's end", "__syncthreads", "__syncwarp", "a vote",        "a shuffle",
    "ldmatrix",         "mma",           "mma",        "a wmma access", "a wmma product"};

Thread threads[MOST_THREADS], scheduler;
char* stacks = nullptr;
u32 stacks_ready = 0;
u32 thread_count = 0;

Collective collective_of(u32 site) { return Collective(site & 0xff); }

std::string describe(u32 site) {
  return format("%s on line %u", COLLECTIVE_NAMES[u32(collective_of(site))], site >> 8);
}

void thread_main() {
  running.launch->kernel->entry(running.launch->arguments);
  emu_suspend(EXITED, nullptr);
  __builtin_unreachable();
}

void prepare_threads(Dim size) {
  thread_count = size.x * size.y * size.z;
  if (!stacks) stacks = reserve_addresses(MOST_THREADS * STACK_BYTES);
  for (; stacks_ready < thread_count; stacks_ready++) {
    mprotect(stacks + stacks_ready * STACK_BYTES + STACK_GUARD_BYTES,
             STACK_BYTES - STACK_GUARD_BYTES, PROT_READ | PROT_WRITE);
  }
  for (u32 rank = 0; rank < thread_count; rank++) {
    threads[rank].rank = rank;
    threads[rank].lane = rank % 32;
    threads[rank].index = {rank % size.x, rank / size.x % size.y, rank / size.x / size.y};
  }
}

// Makes the stack look as if the thread had suspended just before `thread_main`.
void restart(Thread& thread) {
  // Lanes use the same parts of their stacks, which must not compete for the same cache sets.
  void** top = (void**)(stacks + (thread.rank + 1) * STACK_BYTES - thread.lane * 128);
  top[-2] = (void*)thread_main;
  thread.stack_pointer = top - 2 - SAVED_REGISTERS;
  thread.site = STARTING;
}

// Links the lanes that have not exited into the ring, and says whether there are any.
bool link_lanes(Thread* warp, u32 lanes, Order order) {
  Thread* last = &scheduler;
  for (u32 step = 0; step < lanes; step++) {
    Thread& lane = warp[order == Order::Reverse ? lanes - 1 - step : step];
    if (lane.site != EXITED) last = last->next = &lane;
  }
  last->next = &scheduler;
  return last != &scheduler;
}

// Where a warp waits whose lanes are not all in one place. Only barriers may lack exited lanes.
u32 check_divergence(Thread* warp, u32 lanes) {
  Thread *waiting = nullptr, *exited = nullptr;
  for (Thread* lane = warp; lane < warp + lanes; lane++) {
    if (lane->site == EXITED) {
      exited = lane;
    } else if (!waiting) {
      waiting = lane;
    } else if (lane->site != waiting->site) {
      emu_thread = lane;
      trap("a divergent warp: lane %u is at %s, and lane %u at %s", lane->lane,
           describe(lane->site).c_str(), waiting->lane, describe(waiting->site).c_str());
    }
  }
  if (collective_of(waiting->site) > Collective::SyncWarp) {
    emu_thread = waiting;
    trap("a divergent warp: lane %u has exited before %s", exited->lane,
         describe(waiting->site).c_str());
  }
  return waiting->site;
}

// Runs a warp to its next block barrier or its end, and says whether it is at a barrier.
bool run_warp(Thread* warp, u32 lanes, Order order) {
  if (!link_lanes(warp, lanes, order)) return false;
  for (;;) {
    emu_thread = &scheduler;
    emu_suspend(0, nullptr);
    emu_thread = warp;
    if (counting) count_warp_accesses();

    u32 at = warp->site, differences = 0;
    for (u32 lane = 1; lane < lanes; lane++) differences |= warp[lane].site ^ at;
    if (differences) {
      at = check_divergence(warp, lanes);
      link_lanes(warp, lanes, order);
    }
    if (lanes < 32 && collective_of(at) >= Collective::Ldmatrix) {
      trap("a divergent warp: %s needs 32 lanes, and has %u", describe(at).c_str(), lanes);
    }
    switch (collective_of(at)) {
      case Collective::Exit: return false;
      case Collective::SyncBlock: return true;
      case Collective::SyncWarp: break;
      case Collective::Ballot: finish_ballot(lanes); break;
      case Collective::Shuffle: finish_shuffle(lanes); break;
      case Collective::Ldmatrix: finish_ldmatrix(warp); break;
      case Collective::MmaBf16: finish_mma_bf16(); break;
      case Collective::MmaF16: finish_mma_f16(); break;
      case Collective::WmmaCopy: finish_wmma_copy(); break;
      case Collective::WmmaMultiply: finish_wmma_multiply(); break;
    }
  }
}

void run_block(Order order) {
  reset_shared(running.launch->shared_bytes, thread_count);
  for (u32 rank = 0; rank < thread_count; rank++) restart(threads[rank]);
  u32 warps = (thread_count + 31) / 32;
  running.in_block = true;
  for (bool at_barrier = true; at_barrier;) {
    at_barrier = false;
    for (u32 step = 0; step < warps; step++) {
      u32 first = 32 * (order == Order::Reverse ? warps - 1 - step : step);
      at_barrier |= run_warp(threads + first, std::min(32u, thread_count - first), order);
    }
  }
  emu_thread = nullptr;
  check_shared_margins();
  running.in_block = false;
}

}  // namespace

void run_grid(const Launch& launch, Order order) {
  use_signal_stack();
  prepare_threads(launch.block);
  Dim grid = emu_block.grid = launch.grid;
  emu_block.size = launch.block;
  u64 blocks = u64(grid.x) * grid.y * grid.z;
  for (u64 step = 0; step < blocks; step++) {
    u64 rank = order == Order::Reverse ? blocks - 1 - step : step;
    emu_block.index = {u32(rank % grid.x), u32(rank / grid.x % grid.y),
                       u32(rank / grid.x / grid.y)};
    optimise_if_hot(*launch.kernel);
    double start = now_seconds();
    run_block(order);
    launch.kernel->seconds_run += now_seconds() - start;
  }
}

double now_seconds() {
  timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec + 1e-9 * time.tv_nsec;
}

u64 fiber_stack_end(u64 address) {
  u64 offset = address - u64(stacks);
  if (!stacks || offset >= MOST_THREADS * STACK_BYTES) return 0;
  // In the guard, there is nothing above the address that could be read.
  if (offset % STACK_BYTES < STACK_GUARD_BYTES) return address;
  return u64(stacks) + round_up(offset + 1, STACK_BYTES);
}

// A shuffle or vote that lacks a lane traps, so the active lanes are all that the warp has.
EXPORT u32 emu_active_mask() {
  u32 lanes = thread_count - (emu_thread->rank - emu_thread->lane);
  return lanes >= 32 ? ~0u : (1u << lanes) - 1;
}

EXPORT void emu_sync_block(u32 line) { emu_suspend(site(line, Collective::SyncBlock), nullptr); }
EXPORT void emu_sync_warp(u32 line) { emu_suspend(site(line, Collective::SyncWarp), nullptr); }

}  // namespace emu
