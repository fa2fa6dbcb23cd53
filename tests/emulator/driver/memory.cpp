// Global memory, and the driver's pool.
//
// A device address is a host address in one reserved range. Each allocation lies between
// inaccessible pages, and addresses are not reused until the range has run out, so that overruns
// and uses after free fault.

#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>

#include "emulator.h"

namespace emu {
namespace {

constexpr u64 RANGE_BYTES = 1ul << 44;
constexpr u64 GUARD_BYTES = 1 << 20;
// What the real driver promises.
constexpr u64 ALIGNMENT = 256;
constexpr u64 POISON_FILE_BYTES = 16 << 20;
constexpr u64 REMEMBERED_FREES = 1 << 16;
constexpr int RELEASE_THRESHOLD_ATTRIBUTE = 4;
constexpr int UNBACKED = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;

auto& live = immortal<std::map<u64, Allocation>>();
Allocation freed[REMEMBERED_FREES];
u64 free_count = 0;
u64 range_start = 0, next_offset = 0;
u64 used_bytes = 0, pooled_bytes = 0, release_threshold = 0;

void map_over(u64 address, u64 bytes, int protection, int flags, int file = -1) {
  if (mmap((void*)address, bytes, protection, flags | MAP_FIXED, file, 0) == MAP_FAILED) {
    trap("the host cannot map %lu bytes: %s", bytes, strerror(errno));
  }
}

int make_poison_file() {
  int file = memfd_create("poison", MFD_CLOEXEC);
  std::string bytes(POISON_FILE_BYTES, char(POISON));
  if (write(file, bytes.data(), bytes.size()) != long(bytes.size())) {
    trap("cannot make a file in memory: %s", strerror(errno));
  }
  return file;
}

// CubeCL allocates large pages and touches little of them. Those are copy-on-write views of one
// poisoned file, so they cost the host only what is written.
void back_with_poison(const Allocation& allocation) {
  u64 start = allocation.first_page(), bytes = allocation.page_bytes();
  if (bytes < POISON_FILE_BYTES) {
    map_over(start, bytes, PROT_READ | PROT_WRITE, UNBACKED | MAP_POPULATE);
    memset((void*)start, POISON, bytes);
    return;
  }
  static int file = make_poison_file();
  for (u64 done = 0; done < bytes; done += POISON_FILE_BYTES) {
    map_over(start + done, std::min(POISON_FILE_BYTES, bytes - done), PROT_READ | PROT_WRITE,
             MAP_PRIVATE | MAP_NORESERVE, file);
  }
}

// The start of this many unused bytes, with a guard on each side.
u64 take_pages(u64 bytes) {
  if (!range_start) range_start = u64(reserve_addresses(RANGE_BYTES));
  for (;;) {
    if (next_offset + bytes + 2 * GUARD_BYTES > RANGE_BYTES) next_offset = 0;
    u64 start = range_start + next_offset + GUARD_BYTES;
    auto above = live.lower_bound(start - GUARD_BYTES);
    if (above == live.end() || above->second.first_page() >= start + bytes + GUARD_BYTES) {
      next_offset = start + bytes - range_start;
      return start;
    }
    next_offset = round_up(above->second.end(), PAGE) - range_start;
  }
}

Result allocate(u64* out, u64 bytes, bool pooled) {
  if (bytes == 0) return INVALID_VALUE;
  if (bytes > settings().capacity - used_bytes) return OUT_OF_MEMORY;
  u64 page_bytes = round_up(bytes, PAGE);
  *out = take_pages(page_bytes) + page_bytes - round_up(bytes, ALIGNMENT);
  const Allocation& allocation = live[*out] = {*out, bytes, pooled};
  if (!settings().dry) back_with_poison(allocation);

  used_bytes += bytes;
  if (pooled) {
    pooled_bytes += bytes;
    report.held_bytes -= std::min(report.held_bytes, bytes);
  }
  // The driver takes from the pool before it refuses a plain allocation.
  report.held_bytes = std::min(report.held_bytes, settings().capacity - used_bytes);
  report.allocations++;
  report.peak_bytes = std::max(report.peak_bytes, used_bytes);
  report.largest_allocation = std::max(report.largest_allocation, bytes);
  return SUCCESS;
}

Result release(u64 address) {
  auto found = live.find(address);
  if (found == live.end()) trap("a free of %#lx, which is not a live allocation", address);
  Allocation allocation = found->second;
  live.erase(found);
  freed[free_count++ % REMEMBERED_FREES] = allocation;
  if (!settings().dry) {
    map_over(allocation.first_page(), allocation.page_bytes(), PROT_NONE, UNBACKED);
  }
  used_bytes -= allocation.bytes;
  if (allocation.pooled) {
    pooled_bytes -= allocation.bytes;
    report.held_bytes += allocation.bytes;
  }
  return SUCCESS;
}

// What is in use counts towards the bytes that the pool keeps.
void shrink_pool(u64 keep) {
  report.held_bytes = std::min(report.held_bytes, keep - std::min(keep, pooled_bytes));
}

}  // namespace

bool is_poison(u64 start, u64 end) {
  const unsigned char* bytes = (const unsigned char*)start;
  return start == end || (*bytes == POISON && memcmp(bytes, bytes + 1, end - start - 1) == 0);
}

char* reserve_addresses(u64 bytes) {
  void* start = mmap(nullptr, bytes, PROT_NONE, UNBACKED, -1, 0);
  if (start == MAP_FAILED)
    trap("cannot reserve %lu bytes of addresses: %s", bytes, strerror(errno));
  return (char*)start;
}

bool is_global(u64 address) { return range_start && address - range_start < RANGE_BYTES; }

const Allocation* allocation_at(u64 address, u64 bytes) {
  auto above = live.upper_bound(address);
  if (above == live.begin()) return nullptr;
  const Allocation& below = std::prev(above)->second;
  return address + bytes <= below.end() ? &below : nullptr;
}

std::string describe_global(u64 address) {
  for (const Allocation& old : freed) {
    if (address - old.start < old.bytes) {
      return format("use after free: offset %lu of a freed allocation of %lu bytes",
                    address - old.start, old.bytes);
    }
  }
  auto above = live.upper_bound(address);
  if (above != live.end() && above->first - address <= GUARD_BYTES / 2) {
    return format("global memory underrun: %lu bytes before an allocation of %lu bytes",
                  above->first - address, above->second.bytes);
  }
  if (above != live.begin() && is_global(address)) {
    const Allocation& below = std::prev(above)->second;
    return format("global memory overrun: offset %lu of an allocation of %lu bytes",
                  address - below.start, below.bytes);
  }
  return format("global memory overrun: address %#lx is in no allocation", address);
}

// Guards are whole pages, so writes just outside an allocation are found afterwards.
void check_margins(const Allocation& allocation) {
  if (!is_poison(allocation.first_page(), allocation.start)) {
    trap("global memory underrun: a write before an allocation of %lu bytes", allocation.bytes);
  }
  if (!is_poison(allocation.end(), round_up(allocation.end(), PAGE))) {
    trap("global memory overrun: a write after an allocation of %lu bytes", allocation.bytes);
  }
}

void release_pool_excess() { shrink_pool(release_threshold); }

EXPORT Result cuMemAlloc_v2(u64* out, u64 bytes) {
  LOCKED;
  forbid_in_capture(nullptr, "an allocation");
  return allocate(out, bytes, false);
}

EXPORT Result cuMemAllocAsync(u64* out, u64 bytes, Stream* stream) {
  LOCKED;
  forbid_in_capture(stream, "an allocation");
  return allocate(out, bytes, true);
}

EXPORT Result cuMemFree_v2(u64 address) {
  LOCKED;
  forbid_in_capture(nullptr, "a free");
  return release(address);
}

EXPORT Result cuMemFreeAsync(u64 address, Stream* stream) {
  LOCKED;
  forbid_in_capture(stream, "a free");
  return release(address);
}

EXPORT Result cuMemGetInfo_v2(u64* free_bytes, u64* total) {
  LOCKED;
  *total = settings().capacity;
  *free_bytes = *total - used_bytes - report.held_bytes;
  return SUCCESS;
}

EXPORT Result cuMemPoolSetAttribute(void*, int attribute, const void* value) {
  LOCKED;
  if (attribute != RELEASE_THRESHOLD_ATTRIBUTE) return NOT_SUPPORTED;
  release_threshold = *(const u64*)value;
  return SUCCESS;
}

EXPORT Result cuMemPoolTrimTo(void*, u64 keep) {
  LOCKED;
  u64 held = report.held_bytes;
  shrink_pool(keep);
  report.trims++;
  report.trimmed_bytes += held - report.held_bytes;
  report.events += 'T';
  return SUCCESS;
}

EXPORT Result cuMemAllocHost_v2(void** out, u64 bytes) {
  return posix_memalign(out, PAGE, bytes) ? OUT_OF_MEMORY : SUCCESS;
}

EXPORT Result cuMemFreeHost(void* pointer) {
  free(pointer);
  return SUCCESS;
}

}  // namespace emu
