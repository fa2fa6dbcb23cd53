// `mma.sync.aligned.m16n8k16`, with f32 sums.
//
// With g = lane / 4 and t = lane % 4, the PTX manual gives each lane these pairs of elements:
//   a0: A[g][2t..]    a1: A[g + 8][2t..]    a2: A[g][2t + 8..]    a3: A[g + 8][2t + 8..]
//   b0: B[2t..][g]    b1: B[2t + 8..][g]
//   c0, c1: C[g][2t..]    c2, c3: C[g + 8][2t..]

#include <immintrin.h>

#include "emulator.h"

namespace emu {
namespace {

// A word is a pair of elements that are adjacent in k.
struct alignas(64) {
  // By half of k, row, and pair.
  u32 a[2][16 * 4];
  // By pair and column.
  u32 b[8][8];
  // By row and column.
  float sums[16 * 8];
} operands;

EMU_INLINE const float* arrive(Collective kind, u32 a0, u32 a1, u32 a2, u32 a3, u32 b0, u32 b1,
                               float c0, float c1, float c2, float c3, u32 line) {
  u64 lane = emu_thread->lane;
  operands.a[0][lane] = a0;
  operands.a[0][lane + 32] = a1;
  operands.a[1][lane] = a2;
  operands.a[1][lane + 32] = a3;
  operands.b[lane % 4][lane / 4] = b0;
  operands.b[lane % 4 + 4][lane / 4] = b1;
  float* sums = operands.sums + 2 * lane;
  sums[0] = c0;
  sums[1] = c1;
  sums[64] = c2;
  sums[65] = c3;
  return (const float*)emu_suspend(site(line, kind), sums);
}

// The first or the second elements of eight pairs, as floats.
template <Element Type>
EMU_INLINE __m256 widen(const u32* pairs, bool second) {
  __m256i words = _mm256_load_si256((const __m256i*)pairs);
  if (Type == Element::Bf16) {
    return __m256(second ? words & _mm256_set1_epi32(0xffff0000) : _mm256_slli_epi32(words, 16));
  }
  words = second ? _mm256_srli_epi32(words, 16) : words & _mm256_set1_epi32(0xffff);
  __m128i low = _mm256_castsi256_si128(words), high = _mm256_extracti128_si256(words, 1);
  return _mm256_cvtph_ps(_mm_packus_epi32(low, high));
}

template <Element Type>
void multiply() {
  // By element of a pair, and then as in `operands`.
  alignas(32) float a[2][2][16 * 4];
  for (int half = 0; half < 2; half++) {
    for (int at = 0; at < 16 * 4; at += 8) {
      _mm256_store_ps(&a[0][half][at], widen<Type>(&operands.a[half][at], false));
      _mm256_store_ps(&a[1][half][at], widen<Type>(&operands.a[half][at], true));
    }
  }
  // Eight rows of sums stay in registers.
  for (int first = 0; first < 16; first += 8) {
    __m256 sums[8];
#pragma GCC unroll 8
    for (int row = 0; row < 8; row++) sums[row] = _mm256_load_ps(operands.sums + 8 * (first + row));
#pragma GCC unroll 16
    for (int k = 0; k < 16; k++) {
      __m256 b = widen<Type>(operands.b[k / 2], k % 2);
      const float* column = &a[k % 2][k / 8][4 * first + k / 2 % 4];
#pragma GCC unroll 8
      for (int row = 0; row < 8; row++) {
        sums[row] = _mm256_fmadd_ps(_mm256_broadcast_ss(column + 4 * row), b, sums[row]);
      }
    }
#pragma GCC unroll 8
    for (int row = 0; row < 8; row++) _mm256_store_ps(operands.sums + 8 * (first + row), sums[row]);
  }
  running.counts.mma++;
}

}  // namespace

EXPORT const float* emu_mma_bf16(u32 a0, u32 a1, u32 a2, u32 a3, u32 b0, u32 b1, float c0, float c1,
                                 float c2, float c3, u32 line) {
  return arrive(Collective::MmaBf16, a0, a1, a2, a3, b0, b1, c0, c1, c2, c3, line);
}

EXPORT const float* emu_mma_f16(u32 a0, u32 a1, u32 a2, u32 a3, u32 b0, u32 b1, float c0, float c1,
                                float c2, float c3, u32 line) {
  return arrive(Collective::MmaF16, a0, a1, a2, a3, b0, b1, c0, c1, c2, c3, line);
}

void finish_mma_bf16() { multiply<Element::Bf16>(); }
void finish_mma_f16() { multiply<Element::F16>(); }

}  // namespace emu
