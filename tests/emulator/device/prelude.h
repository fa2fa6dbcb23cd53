// CUDA C++ for g++: the header that every kernel is compiled against. It includes no standard
// header, which keeps compiling quick and leaves `uint32_t` and the like for CubeCL to define.
#pragma once

#include "runtime.h"

using size_t = unsigned long;

#define __global__
#define __device__
#define __host__
#define __forceinline__ inline
#define __grid_constant__
#define __launch_bounds__(...)
#define __align__(bytes) alignas(bytes)
// Other fibers write through the same pointers, which g++ would take to be impossible.
#define __restrict__

#define threadIdx (emu_thread->index)
#define blockIdx (emu_block.index)
#define blockDim (emu_block.size)
#define gridDim (emu_block.grid)
constexpr int warpSize = 32;

struct alignas(8) uint2 {
  unsigned x, y;
};
struct alignas(16) uint4 {
  unsigned x, y, z, w;
};
struct alignas(8) float2 {
  float x, y;
};
struct alignas(16) float4 {
  float x, y, z, w;
};

extern "C" int printf(const char*, ...);
#define memcpy __builtin_memcpy
#define __trap() emu_trap("the kernel called __trap()")
#define __ldg(pointer) (*(pointer))
#define __cvta_generic_to_shared(pointer) size_t(emu_shared_address(pointer))

// One fiber runs at a time, so memory is always in order.
#define __threadfence() ((void)0)
#define __threadfence_block() ((void)0)

#define __syncthreads() emu_sync_block(__LINE__)
#define __syncwarp(...) emu_sync_warp(__LINE__)
#define __activemask() emu_active_mask()
#define __ballot_sync(members, vote) (*emu_ballot(__LINE__, vote))
#define __any_sync(members, vote) (__ballot_sync(members, vote) != 0)
#define __all_sync(members, vote) (__ballot_sync(members, !(vote)) == 0)

namespace emu {

template <class T>
T shuffle(u32 line, Shuffle mode, u32 members, T value, u32 operand, u32 width = 32) {
  u32 clamp = (32 - width) << 8 | (mode == Shuffle::Up ? 0 : 31);
  u32 words[(sizeof(T) + 3) / 4] = {};
  memcpy(words, &value, sizeof value);
  for (u32& word : words) word = *emu_shuffle(line, mode, word, operand, clamp, members);
  memcpy(&value, words, sizeof value);
  return value;
}

}  // namespace emu

#define __shfl_sync(...) emu::shuffle(__LINE__, emu::Shuffle::Index, __VA_ARGS__)
#define __shfl_up_sync(...) emu::shuffle(__LINE__, emu::Shuffle::Up, __VA_ARGS__)
#define __shfl_down_sync(...) emu::shuffle(__LINE__, emu::Shuffle::Down, __VA_ARGS__)
#define __shfl_xor_sync(...) emu::shuffle(__LINE__, emu::Shuffle::Butterfly, __VA_ARGS__)

inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __popcll(emu::u64 x) { return __builtin_popcountl(x); }
inline int __clz(unsigned x) { return x ? __builtin_clz(x) : 32; }
inline int __clzll(emu::u64 x) { return x ? __builtin_clzl(x) : 64; }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __ffsll(long x) { return __builtin_ffsl(x); }
inline int __mulhi(int a, int b) { return long(a) * b >> 32; }
inline unsigned __umulhi(unsigned a, unsigned b) { return emu::u64(a) * b >> 32; }
inline long __mul64hi(long a, long b) { return __int128(a) * b >> 64; }
inline emu::u64 __umul64hi(emu::u64 a, emu::u64 b) { return (unsigned __int128)a * b >> 64; }
inline unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
inline float __uint_as_float(unsigned x) { return __builtin_bit_cast(float, x); }

inline unsigned __brev(unsigned x) {
  unsigned reversed = 0;
  for (int bit = 0; bit < 32; bit++) reversed |= (x >> bit & 1) << (31 - bit);
  return reversed;
}

template <class T>
T min(T a, T b) {
  return b < a ? b : a;
}

template <class T>
T max(T a, T b) {
  return a < b ? b : a;
}

template <class T>
T abs(T x) {
  return x < 0 ? -x : x;
}

// For floats, a NaN loses.
inline float min(float a, float b) { return b < a || a != a ? b : a; }
inline float max(float a, float b) { return a < b || a != a ? b : a; }
inline double min(double a, double b) { return __builtin_fmin(a, b); }
inline double max(double a, double b) { return __builtin_fmax(a, b); }
inline float fminf(float a, float b) { return min(a, b); }
inline float fmaxf(float a, float b) { return max(a, b); }

#define EMU_UNARY(name)                                          \
  inline float name(float x) { return __builtin_##name##f(x); }  \
  inline double name(double x) { return __builtin_##name(x); }   \
  inline float name##f(float x) { return __builtin_##name##f(x); }
EMU_UNARY(exp) EMU_UNARY(exp2) EMU_UNARY(expm1) EMU_UNARY(log) EMU_UNARY(log2) EMU_UNARY(log1p)
EMU_UNARY(sin) EMU_UNARY(cos) EMU_UNARY(tan) EMU_UNARY(asin) EMU_UNARY(acos) EMU_UNARY(atan)
EMU_UNARY(sinh) EMU_UNARY(cosh) EMU_UNARY(tanh) EMU_UNARY(asinh) EMU_UNARY(acosh) EMU_UNARY(atanh)
EMU_UNARY(sqrt) EMU_UNARY(erf) EMU_UNARY(fabs)
EMU_UNARY(ceil) EMU_UNARY(floor) EMU_UNARY(trunc) EMU_UNARY(rint)

#define EMU_BINARY(name)                                                    \
  inline float name(float a, float b) { return __builtin_##name##f(a, b); } \
  inline double name(double a, double b) { return __builtin_##name(a, b); }
EMU_BINARY(pow) EMU_BINARY(fmod) EMU_BINARY(atan2) EMU_BINARY(hypot)

inline float pow(float base, int exponent) { return __builtin_powf(base, exponent); }
inline float rsqrt(float x) { return 1 / __builtin_sqrtf(x); }
inline double rsqrt(double x) { return 1 / __builtin_sqrt(x); }
EMU_INLINE float fma(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
inline double fma(double a, double b, double c) { return __builtin_fma(a, b, c); }
inline bool isnan(double x) { return x != x; }
inline bool isinf(double x) { return __builtin_isinf(x); }
#define __expf __builtin_expf
#define __logf __builtin_logf

#include "halves.h"
#include "ptx.h"
#include "wmma.h"
