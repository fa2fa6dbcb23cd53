// What the parts of the driver share. Every entry point holds one lock and finishes its work before
// it returns, so nothing here is concurrent.
#pragma once

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "../device/runtime.h"

#define EXPORT extern "C" __attribute__((visibility("default")))
#define LOCKED std::lock_guard<std::recursive_mutex> locked(emu::driver_lock)

namespace emu {

// The driver's `CUresult`.
enum Result { SUCCESS = 0, INVALID_VALUE = 1, OUT_OF_MEMORY = 2, NOT_SUPPORTED = 801 };

// Every float type reads this byte, repeated, as NaN.
constexpr int POISON = 0xff;
constexpr u64 PAGE = 4096;
constexpr u64 round_up(u64 value, u64 step) { return (value + step - 1) / step * step; }

// Other threads may call the driver while the process exits, so its state is never destroyed.
template <class T>
T& immortal() {
  return *new T();
}

// gpu.cpp

enum class Order { Forward, Reverse, Both };

struct Settings {
  u32 sm, multiprocessors, shared_limit, version;
  u64 capacity;
  Order order;
  bool dry, count, no_graphs;
  std::string dump, report, plant;
};

extern std::recursive_mutex driver_lock;
const Settings& settings();

// report.cpp

struct KernelCounts {
  u64 launches, mma, global_read_bytes, global_written_bytes, shared_accesses, bank_conflicts;
};

struct Report {
  u64 launches, recordings, replays, reads, read_bytes, uploads, upload_bytes, allocations;
  u64 peak_bytes, largest_allocation, held_bytes, trims, trimmed_bytes, compiled, modules;
  std::string events;
  std::map<std::string, KernelCounts> kernels;
};

extern Report& report;
void write_report();
std::string format(const char* pattern, ...) __attribute__((format(printf, 1, 2)));
void write_file(const std::string& path, const std::string& text);

// traps.cpp

// Says what happened, and in which kernel, block and thread, and aborts.
[[noreturn]] void trap(const char* pattern, ...) __attribute__((format(printf, 1, 2), cold));
void install_fault_handler();
void use_signal_stack();

// memory.cpp

struct Allocation {
  u64 start, bytes;
  bool pooled;

  u64 end() const { return start + bytes; }
  u64 first_page() const { return start / PAGE * PAGE; }
  u64 page_bytes() const { return round_up(end(), PAGE) - first_page(); }
};

bool is_poison(u64 start, u64 end);
char* reserve_addresses(u64 bytes);
bool is_global(u64 address);
// The live allocation that holds all of these bytes, if any.
const Allocation* allocation_at(u64 address, u64 bytes);
std::string describe_global(u64 address);
void check_margins(const Allocation& allocation);
void release_pool_excess();

// streams.cpp

struct Stream;
// Runs the work now, or records it if the stream is being captured.
void submit(Stream* stream, std::function<void()> work);
// A null stream stands for all of them.
void forbid_in_capture(const Stream* stream, const char* what);

// signature.cpp, translate.cpp, plant.cpp and modules.cpp

struct Parameter {
  std::string type, name;
  bool pointer, writable, restricted;
};

struct Kernel {
  std::string name, source;
  std::vector<Parameter> parameters;
  u32 most_threads = 1024;
  u32 most_shared = 48 << 10;
  // The compiled code, and the path of its files without their endings.
  void (*entry)(void** arguments) = nullptr;
  const u32* parameter_bytes = nullptr;
  std::string stem;
  bool optimised = false;
  double seconds_run = 0;
  std::map<u64, u32> compared_by_grid;
};

void read_signature(Kernel& kernel);
std::string translate(const Kernel& kernel);
void plant(Kernel& kernel);
void check_planted();
void optimise_if_hot(Kernel& kernel);
// The line of the kernel's source that one of these code addresses is in, or 0.
u32 source_line(const Kernel& kernel, const std::vector<u64>& addresses);

// launch.cpp and orders.cpp

struct Launch {
  Kernel* kernel;
  Dim grid, block;
  u32 shared_bytes;
  void** arguments;

  // The address that an argument holds, or 0 if it is no pointer.
  u64 pointer(size_t index) const {
    return kernel->parameters[index].pointer ? *(u64*)arguments[index] : 0;
  }
};

struct Running {
  const Launch* launch;
  bool in_block;
  // Sums of floats by atomics rightly depend on the order.
  bool order_matters;
  KernelCounts counts;
};

extern Running running;
void run_in_both_orders(const Launch& launch, const std::vector<const Allocation*>& buffers);
// Whether the fault was a first write to memory that `run_in_both_orders` is watching.
bool save_before_write(u64 address);

// threads.cpp

enum class Collective : u32 {
  Exit,
  SyncBlock,
  SyncWarp,
  Ballot,
  Shuffle,
  Ldmatrix,
  MmaBf16,
  MmaF16,
  WmmaCopy,
  WmmaMultiply,
};

constexpr u32 site(u32 line, Collective collective) { return line << 8 | u32(collective); }

// Passes to the warp's next lane, and returns `result` once the collective is done.
extern "C" const void* emu_suspend(u32 site, const void* result);
void run_grid(const Launch& launch, Order order);
double now_seconds();
// The end of the stack that this address is on, or 0 if it is no fiber's.
u64 fiber_stack_end(u64 address);

// warp.cpp, mma.cpp and wmma.cpp: what the scheduler does once all lanes have arrived.

void finish_ballot(u32 lanes);
void finish_shuffle(u32 lanes);
void finish_ldmatrix(Thread* warp);
void finish_mma_bf16();
void finish_mma_f16();
void finish_wmma_copy();
void finish_wmma_multiply();

// shared.cpp

void reset_shared(u32 bytes, u32 threads);
void check_shared_margins();
bool near_shared(u64 address);
std::string describe_shared(u64 address);

// The host's address of a checked access to shared memory.
inline char* shared_at(u32 address, u32 bytes) {
  u32 offset = address - SHARED_BASE;
  if (u64(offset) + bytes > emu_block.shared_bytes) {
    trap("shared memory overrun: %u bytes at offset %d of %u", bytes, int(offset),
         emu_block.shared_bytes);
  }
  if (offset & (bytes - 1)) trap("misaligned access: %u bytes at shared offset %u", bytes, offset);
  return emu_block.shared + offset;
}

// counting.cpp

extern bool counting;
void count_global(u64 address, u64 bytes, bool write);
// `instruction` tells the accesses that lanes make together.
void count_shared(const void* instruction, u32 offset, u32 bytes);
// Counts by where the address is. Local memory is not counted.
void count_access(const void* instruction, u64 address, u64 bytes, bool write);
// The extra wavefronts of one phase, whose accesses all have this size.
u32 bank_conflicts(const u32* offsets, u32 count, u32 bytes);
void count_warp_accesses();

}  // namespace emu
