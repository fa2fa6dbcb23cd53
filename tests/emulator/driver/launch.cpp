// Checks a launch, and runs or records it.

#include <algorithm>
#include <memory>

#include "emulator.h"

namespace emu {

Running running;

namespace {

// How many launches of each kernel and grid run in both orders.
constexpr u32 COMPARED_LAUNCHES = 2;

// A launch with its own copy of the arguments, as a graph needs.
struct SavedLaunch {
  struct alignas(64) Line {
    char bytes[64];
  };

  Launch launch;
  std::vector<std::vector<Line>> values;
  std::vector<void*> pointers;

  explicit SavedLaunch(const Launch& original) : launch(original) {
    const Kernel& kernel = *launch.kernel;
    for (size_t index = 0; index < kernel.parameters.size(); index++) {
      // A dry run knows no sizes, and looks only at pointers.
      u32 bytes =
          kernel.entry ? kernel.parameter_bytes[index] : 8 * kernel.parameters[index].pointer;
      pointers.push_back(values.emplace_back(bytes / sizeof(Line) + 1).data());
      memcpy(pointers.back(), original.arguments[index], bytes);
    }
    launch.arguments = pointers.data();
  }
};

void check_limits(const Launch& launch) {
  Dim grid = launch.grid, block = launch.block;
  if (!grid.x || !grid.y || !grid.z || grid.x > 0x7fffffff || grid.y > 65535 || grid.z > 65535) {
    trap("launch limit: a grid of (%u, %u, %u)", grid.x, grid.y, grid.z);
  }
  u64 threads = u64(block.x) * block.y * block.z;
  u32 most = std::min(launch.kernel->most_threads, 1024u);
  if (threads == 0 || threads > most || block.z > 64) {
    trap("launch limit: a block of (%u, %u, %u), with at most %u threads allowed", block.x, block.y,
         block.z, most);
  }
  if (launch.shared_bytes > launch.kernel->most_shared) {
    trap("launch limit: %u bytes of shared memory, with %u allowed", launch.shared_bytes,
         launch.kernel->most_shared);
  }
}

void check_aliases(const Launch& launch) {
  const std::vector<Parameter>& parameters = launch.kernel->parameters;
  for (size_t written = 0; written < parameters.size(); written++) {
    u64 address = launch.pointer(written);
    if (!address || !parameters[written].writable || !parameters[written].restricted) continue;
    for (size_t other = 0; other < parameters.size(); other++) {
      if (other == written || launch.pointer(other) != address) continue;
      trap(
          "aliased arguments: the writable __restrict__ parameter %zu (%s) is also passed as "
          "parameter %zu (%s)",
          written, parameters[written].name.c_str(), other, parameters[other].name.c_str());
    }
  }
}

// The allocations that the arguments point into, each once.
std::vector<const Allocation*> buffers_of(const Launch& launch) {
  std::vector<const Allocation*> buffers;
  for (size_t index = 0; index < launch.kernel->parameters.size(); index++) {
    u64 address = launch.pointer(index);
    if (!address) continue;
    const Allocation* buffer = allocation_at(address, 0);
    if (!buffer) {
      trap("%s, passed as parameter %zu (%s)", describe_global(address).c_str(), index,
           launch.kernel->parameters[index].name.c_str());
    }
    if (!std::count(buffers.begin(), buffers.end(), buffer)) buffers.push_back(buffer);
  }
  return buffers;
}

void compute(const Launch& launch, const std::vector<const Allocation*>& buffers) {
  Order order = settings().order;
  u64 grid = u64(launch.grid.x) << 32 | launch.grid.y << 16 | launch.grid.z;
  if (order == Order::Both && launch.kernel->compared_by_grid[grid]++ < COMPARED_LAUNCHES) {
    run_in_both_orders(launch, buffers);
  } else {
    run_grid(launch, order == Order::Reverse ? Order::Reverse : Order::Forward);
  }
  for (const Allocation* buffer : buffers) check_margins(*buffer);
}

void execute(const Launch& launch) {
  running = {&launch, false, false, {}};
  std::vector<const Allocation*> buffers = buffers_of(launch);
  if (!settings().dry) compute(launch, buffers);

  KernelCounts& total = report.kernels[launch.kernel->name];
  total.launches++;
  total.mma += running.counts.mma;
  total.global_read_bytes += running.counts.global_read_bytes;
  total.global_written_bytes += running.counts.global_written_bytes;
  total.shared_accesses += running.counts.shared_accesses;
  total.bank_conflicts += running.counts.bank_conflicts;
  running = {};
}

}  // namespace

EXPORT Result cuLaunchKernel(Kernel* kernel, u32 grid_x, u32 grid_y, u32 grid_z, u32 block_x,
                             u32 block_y, u32 block_z, u32 shared_bytes, Stream* stream,
                             void** arguments, void**) {
  LOCKED;
  Launch launch = {
      kernel, {grid_x, grid_y, grid_z}, {block_x, block_y, block_z}, shared_bytes, arguments};
  running.launch = &launch;
  check_limits(launch);
  check_aliases(launch);
  running.launch = nullptr;
  report.launches++;
  report.events += 'L';
  submit(stream, [saved = std::make_shared<SavedLaunch>(launch)] { execute(saved->launch); });
  return SUCCESS;
}

}  // namespace emu
