// Finds races: runs a launch in both orders from the same memory, and compares what it wrote.
//
// A buffer may be a small part of a huge allocation, so nothing is copied beforehand. The
// allocations are made read-only, and the fault of the first write to each chunk saves that chunk.

#include <sys/mman.h>

#include <algorithm>

#include "emulator.h"

namespace emu {
namespace {

constexpr u64 CHUNK_BYTES = 64 << 10;

struct Chunk {
  const Allocation* allocation;
  char* start;
  // What it held before the launch. After the first run, what that run left in it.
  std::vector<char> saved;
};

const std::vector<const Allocation*>* watched = nullptr;
auto& chunks = immortal<std::vector<Chunk>>();

void protect(u64 start, u64 bytes, int protection) {
  if (mprotect((void*)start, bytes, protection) != 0) trap("the host cannot protect more pages");
}

// The parameter that the address most likely belongs to: the nearest at or below it.
std::string describe_argument(const Launch& launch, const Allocation& allocation, u64 address) {
  std::string text = format("offset %ld of an allocation", long(address - allocation.start));
  u64 nearest = allocation.start;
  for (size_t index = 0; index < launch.kernel->parameters.size(); index++) {
    const Parameter& parameter = launch.kernel->parameters[index];
    u64 start = launch.pointer(index);
    if (start < nearest || start > address) continue;
    nearest = start;
    text = format("byte %lu of parameter %zu (%s)", address - start, index, parameter.name.c_str());
  }
  return text;
}

void compare(const Launch& launch, const Chunk& chunk) {
  if (memcmp(chunk.start, chunk.saved.data(), chunk.saved.size()) == 0) return;
  const u32* forward = (const u32*)chunk.start;
  const u32* reverse = (const u32*)chunk.saved.data();
  while (*forward == *reverse) forward++, reverse++;
  trap(
      "a race: the result depends on the order of threads. The word at %s is 0x%08x in forward "
      "order and 0x%08x in reverse",
      describe_argument(launch, *chunk.allocation, u64(forward)).c_str(), *forward, *reverse);
}

}  // namespace

// This allocates in a signal handler, which is safe as the fault is never inside the allocator.
bool save_before_write(u64 address) {
  if (!watched) return false;
  for (const Allocation* allocation : *watched) {
    u64 offset = address - allocation->first_page();
    if (offset >= allocation->page_bytes()) continue;
    offset -= offset % CHUNK_BYTES;
    char* start = (char*)allocation->first_page() + offset;
    u64 bytes = std::min(CHUNK_BYTES, allocation->page_bytes() - offset);
    chunks.push_back({allocation, start, {start, start + bytes}});
    protect(u64(start), bytes, PROT_READ | PROT_WRITE);
    return true;
  }
  return false;
}

void run_in_both_orders(const Launch& launch, const std::vector<const Allocation*>& buffers) {
  watched = &buffers;
  for (auto buffer : buffers) protect(buffer->first_page(), buffer->page_bytes(), PROT_READ);
  run_grid(launch, Order::Reverse);
  for (Chunk& chunk : chunks) std::swap_ranges(chunk.saved.begin(), chunk.saved.end(), chunk.start);

  running.counts = {};
  run_grid(launch, Order::Forward);
  for (auto buffer : buffers) {
    protect(buffer->first_page(), buffer->page_bytes(), PROT_READ | PROT_WRITE);
  }
  watched = nullptr;

  if (!running.order_matters) {
    for (const Chunk& chunk : chunks) compare(launch, chunk);
  }
  chunks.clear();
}

}  // namespace emu
