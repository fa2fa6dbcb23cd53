// Shared memory, and the asynchronous copies into it.

#include <sys/mman.h>

#include "emulator.h"

namespace emu {
namespace {

// More than any GPU has, and then more on each side than a 32-bit index of 16-byte vectors
// reaches.
constexpr u64 WINDOW_BYTES = 256 << 10;
constexpr u64 GUARD_BYTES = 1ul << 36;
constexpr u64 ALIGNMENT = 128;

// The block's memory ends at the window's end, as nearly as alignment allows.
char* window_end = nullptr;
u64 accessible_bytes = 0;

// The source is read at once, so that a bad address traps where it was given.
struct PendingCopy {
  char data[16];
  char* to;
  u32 bytes, group;
};

struct CopyQueue {
  std::vector<PendingCopy> copies;
  u32 open_group = 0;
};

auto& queues = immortal<std::vector<CopyQueue>>();

// A constant size compiles to one move.
void move_bytes(void* to, const void* from, u32 bytes) {
  if (bytes == 16) {
    memcpy(to, from, 16);
  } else {
    memcpy(to, from, bytes);
  }
}

void check_margin(const char* start, const char* end) {
  if (is_poison(u64(start), u64(end))) return;
  while (*start == char(POISON)) start++;
  trap("%s, by a write", describe_shared(u64(start)).c_str());
}

}  // namespace

void reset_shared(u32 bytes, u32 threads) {
  if (!window_end) {
    window_end = reserve_addresses(WINDOW_BYTES + 2 * GUARD_BYTES) + GUARD_BYTES + WINDOW_BYTES;
    queues.resize(1024);
  }
  emu_block.shared = window_end - round_up(bytes, ALIGNMENT);
  emu_block.shared_bytes = bytes;
  if (bytes == 0) return;

  if (u64 needed = round_up(bytes, PAGE); needed != accessible_bytes) {
    mprotect(window_end - WINDOW_BYTES, WINDOW_BYTES - needed, PROT_NONE);
    mprotect(window_end - needed, needed, PROT_READ | PROT_WRITE);
    accessible_bytes = needed;
  }
  memset(window_end - accessible_bytes, POISON, accessible_bytes);
  for (u32 rank = 0; rank < threads; rank++) queues[rank].copies.clear();
}

// Guards are whole pages, so plain writes just outside the block's memory are found afterwards.
void check_shared_margins() {
  if (emu_block.shared_bytes == 0) return;
  check_margin(window_end - accessible_bytes, emu_block.shared);
  check_margin(emu_block.shared + emu_block.shared_bytes, window_end);
}

bool near_shared(u64 address) {
  return address - u64(window_end - WINDOW_BYTES - GUARD_BYTES) < WINDOW_BYTES + 2 * GUARD_BYTES;
}

std::string describe_shared(u64 address) {
  return format("shared memory overrun: offset %ld of %u", long(address - u64(emu_block.shared)),
                emu_block.shared_bytes);
}

EXPORT u32 emu_shared_address(const void* pointer) {
  if (!near_shared(u64(pointer))) trap("%p is taken for a pointer to shared memory", pointer);
  return (const char*)pointer - emu_block.shared + SHARED_BASE;
}

EXPORT void* emu_shared(u32 address, u32 bytes) {
  char* at = shared_at(address, bytes);
  if (counting) count_shared(__builtin_return_address(0), address - SHARED_BASE, bytes);
  return at;
}

// On a GPU the copy may land at any time until it is waited for, so its target holds poison.
EXPORT void emu_copy_async(u32 to, u64 from, u32 bytes, u32 source_bytes) {
  if ((bytes != 4 && bytes != 8 && bytes != 16) || source_bytes > bytes) {
    trap("cp.async of %u bytes, from a source of %u", bytes, source_bytes);
  }
  if (source_bytes && from & (bytes - 1)) {
    trap("misaligned access: cp.async of %u bytes from %#lx", bytes, from);
  }
  CopyQueue& queue = queues[emu_thread->rank];
  PendingCopy& copy = queue.copies.emplace_back();
  copy.to = shared_at(to, bytes);
  copy.bytes = bytes;
  copy.group = queue.open_group;
  if (source_bytes) move_bytes(copy.data, (const void*)from, source_bytes);
  constexpr u64 POISONED[] = {~0ul, ~0ul};
  move_bytes(copy.to, POISONED, bytes);
  if (counting) {
    count_shared(__builtin_return_address(0), to - SHARED_BASE, bytes);
    if (source_bytes) count_global(from, source_bytes, false);
  }
}

EXPORT void emu_commit_copies() { queues[emu_thread->rank].open_group++; }

EXPORT void emu_wait_copies(u32 groups_left) {
  CopyQueue& queue = queues[emu_thread->rank];
  auto copy = queue.copies.begin();
  for (; copy != queue.copies.end() && queue.open_group - copy->group > groups_left; ++copy) {
    move_bytes(copy->to, copy->data, copy->bytes);
  }
  queue.copies.erase(queue.copies.begin(), copy);
}

}  // namespace emu
