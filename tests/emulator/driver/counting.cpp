// EMULATOR_COUNT: bytes of global memory, and accesses and bank conflicts of shared memory. Every
// access passes through here, so each is also checked to the byte.

#include <algorithm>
#include <tuple>

#include "emulator.h"

namespace emu {

bool counting = false;

namespace {

constexpr u32 BANKS = 32;

// Lanes run one after another, so a warp's access is pieced together: it is the n-th time since
// their last collective that each lane has run one instruction.
struct Access {
  const void* instruction;
  u32 repeat, lane, offset, bytes;

  auto key() const { return std::tie(instruction, repeat); }
};

auto& accesses = immortal<std::vector<Access>>();

// One warp's access, in the order of its lanes. A phase serves 128 bytes.
void count_phases(const Access* access, const Access* end) {
  u32 bytes = access->bytes;
  u32 phase_lanes = bytes <= 4 ? 32 : bytes <= 8 ? 16 : 8;
  running.counts.shared_accesses++;
  while (access < end) {
    u32 offsets[32], count = 0, phase = access->lane / phase_lanes;
    for (; access < end && access->lane / phase_lanes == phase; access++) {
      offsets[count++] = access->offset;
    }
    running.counts.bank_conflicts += bank_conflicts(offsets, count, bytes);
  }
}

}  // namespace

void count_global(u64 address, u64 bytes, bool write) {
  if (!allocation_at(address, bytes)) {
    trap("%s, by a %s", describe_global(address).c_str(), write ? "write" : "read");
  }
  (write ? running.counts.global_written_bytes : running.counts.global_read_bytes) += bytes;
}

void count_shared(const void* instruction, u32 offset, u32 bytes) {
  accesses.push_back({instruction, 0, emu_thread->lane, offset, bytes});
}

void count_access(const void* instruction, u64 address, u64 bytes, bool write) {
  if (is_global(address)) return count_global(address, bytes, write);
  if (!near_shared(address)) return;
  u64 offset = address - u64(emu_block.shared);
  if (offset >= emu_block.shared_bytes || offset + bytes > emu_block.shared_bytes) {
    trap("%s, by a %s", describe_shared(address).c_str(), write ? "write" : "read");
  }
  // A GPU moves at most 16 bytes a lane in one instruction.
  for (u64 done = 0; done < bytes; done += 16) {
    count_shared(instruction, offset + done, std::min(16ul, bytes - done));
  }
}

// Each bank serves one word a wavefront, to as many lanes as want it.
u32 bank_conflicts(const u32* offsets, u32 count, u32 bytes) {
  u32 words[BANKS][32], depths[BANKS] = {}, deepest = 1;
  for (u32 index = 0; index < count; index++) {
    for (u32 word = offsets[index] / 4; word <= (offsets[index] + bytes - 1) / 4; word++) {
      u32 *wanted = words[word % BANKS], &depth = depths[word % BANKS];
      if (std::find(wanted, wanted + depth, word) == wanted + depth) wanted[depth++] = word;
      deepest = std::max(deepest, depth);
    }
  }
  return deepest - 1;
}

void count_warp_accesses() {
  if (accesses.empty()) return;
  // Each lane's accesses are adjacent and in program order, and stay so within an instruction.
  std::stable_sort(accesses.begin(), accesses.end(),
                   [](const Access& a, const Access& b) { return a.instruction < b.instruction; });
  for (size_t at = 1; at < accesses.size(); at++) {
    const Access& before = accesses[at - 1];
    if (before.instruction == accesses[at].instruction && before.lane == accesses[at].lane) {
      accesses[at].repeat = before.repeat + 1;
    }
  }
  std::sort(accesses.begin(), accesses.end(), [](const Access& a, const Access& b) {
    return a.key() < b.key() || (a.key() == b.key() && a.lane < b.lane);
  });
  const Access* end = accesses.data() + accesses.size();
  for (const Access *first = accesses.data(), *last = first; first < end; first = last) {
    while (last < end && last->key() == first->key()) last++;
    count_phases(first, last);
  }
  accesses.clear();
}

// What g++'s thread sanitizer calls.

#define HOOKS(read, write, size, ...)                                \
  EXPORT void read(u64 address, ##__VA_ARGS__) {                     \
    count_access(__builtin_return_address(0), address, size, false); \
  }                                                                  \
  EXPORT void write(u64 address, ##__VA_ARGS__) {                    \
    count_access(__builtin_return_address(0), address, size, true);  \
  }
HOOKS(__tsan_read1, __tsan_write1, 1)
HOOKS(__tsan_read2, __tsan_write2, 2)
HOOKS(__tsan_read4, __tsan_write4, 4)
HOOKS(__tsan_read8, __tsan_write8, 8)
HOOKS(__tsan_read16, __tsan_write16, 16)
HOOKS(__tsan_read_range, __tsan_write_range, bytes, u64 bytes)

EXPORT void __tsan_init() {}

}  // namespace emu
