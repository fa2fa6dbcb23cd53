// Votes, shuffles and `ldmatrix`.
//
// One warp runs at a time, so one set of operands serves all. Each collective has its own, as a
// lane writes its next operands before later lanes have read their last results.

#include <emmintrin.h>

#include "emulator.h"

namespace emu {
namespace {

struct {
  bool votes[32];
  u32 result;
} ballot;

struct {
  u32 values[32], sources[32], results[32];
} shuffle;

struct {
  alignas(64) u32 results[4][32];
  u32 addresses[32];
  u32 count;
  bool transposed;
} ldmatrix;

// As `shfl.sync` is defined in the PTX manual.
u32 source_lane(Shuffle mode, int lane, int operand, u32 clamp) {
  int segment = clamp >> 8 & 31;
  int first = lane & segment, bound = first | (clamp & 31 & ~segment);
  int source = lane;
  switch (mode) {
    case Shuffle::Up: return lane - operand >= bound ? lane - operand : lane;
    case Shuffle::Down: source = lane + operand; break;
    case Shuffle::Butterfly: source = lane ^ operand; break;
    case Shuffle::Index: source = first | (operand & ~segment); break;
  }
  return source <= bound ? source : lane;
}

// Three perfect shuffles transpose 8 by 8 elements.
void transpose(__m128i (&rows)[8]) {
#pragma GCC unroll 3
  for (int round = 0; round < 3; round++) {
    __m128i mixed[8];
#pragma GCC unroll 4
    for (int row = 0; row < 4; row++) {
      mixed[2 * row] = _mm_unpacklo_epi16(rows[row], rows[row + 4]);
      mixed[2 * row + 1] = _mm_unpackhi_epi16(rows[row], rows[row + 4]);
    }
#pragma GCC unroll 8
    for (int row = 0; row < 8; row++) rows[row] = mixed[row];
  }
}

}  // namespace

EXPORT const u32* emu_ballot(u32 line, bool vote) {
  ballot.votes[emu_thread->lane] = vote;
  return (const u32*)emu_suspend(site(line, Collective::Ballot), &ballot.result);
}

void finish_ballot(u32 lanes) {
  ballot.result = 0;
  for (u32 lane = 0; lane < lanes; lane++) ballot.result |= u32(ballot.votes[lane]) << lane;
}

EXPORT const u32* emu_shuffle(u32 line, Shuffle mode, u32 value, u32 operand, u32 clamp,
                              u32 members) {
  if (members != ~0u && members != emu_active_mask()) {
    trap("a divergent warp: a shuffle among the lanes %#x only", members);
  }
  u32 lane = emu_thread->lane;
  shuffle.values[lane] = value;
  shuffle.sources[lane] = source_lane(mode, lane, operand & 31, clamp);
  return (const u32*)emu_suspend(site(line, Collective::Shuffle), &shuffle.results[lane]);
}

// A lane that the warp lacks gives poison.
void finish_shuffle(u32 lanes) {
  for (u32 lane = 0; lane < lanes; lane++) {
    u32 source = shuffle.sources[lane];
    shuffle.results[lane] = source < lanes ? shuffle.values[source] : ~0u;
  }
}

EXPORT const u32* emu_ldmatrix(u32 line, u32 address, u32 count, bool transposed) {
  u32 lane = emu_thread->lane;
  ldmatrix.addresses[lane] = address;
  ldmatrix.count = count;
  ldmatrix.transposed = transposed;
  return (const u32*)emu_suspend(site(line, Collective::Ldmatrix), &ldmatrix.results[0][lane]);
}

// Lanes 8m to 8m + 7 name the rows of matrix m. Lane l gets elements 2 (l % 4) and the next of row
// l / 4, which makes a register's 32 lanes the matrix in row-major order.
void finish_ldmatrix(Thread* warp) {
  for (u32 matrix = 0; matrix < ldmatrix.count; matrix++) {
    const u32* addresses = ldmatrix.addresses + 8 * matrix;
    __m128i rows[8];
#pragma GCC unroll 8
    for (u32 row = 0; row < 8; row++) {
      // A trap names the lane that gave the address.
      emu_thread = warp + 8 * matrix + row;
      rows[row] = _mm_load_si128((const __m128i*)shared_at(addresses[row], 16));
    }
    if (ldmatrix.transposed) transpose(rows);
#pragma GCC unroll 8
    for (u32 row = 0; row < 8; row++) {
      _mm_store_si128((__m128i*)ldmatrix.results[matrix] + row, rows[row]);
    }
    if (counting) running.counts.bank_conflicts += bank_conflicts(addresses, 8, 16);
  }
  if (counting) running.counts.shared_accesses++;
}

}  // namespace emu
