// cuda_bf16.h and cuda_fp16.h. Each operation computes in f32 and rounds the result.
#pragma once

namespace emu {

template <Element Type>
struct Half {
  u16 bits;

  Half() = default;

  template <class T>
  Half(T value) : bits(Type == Element::Bf16 ? to_bf16(float(value)) : to_f16(float(value))) {}

  operator float() const { return Type == Element::Bf16 ? from_bf16(bits) : from_f16(bits); }
};

template <Element Type>
struct alignas(4) Pair {
  Half<Type> x, y;
};

inline float min_nan(float a, float b) { return a < b || a != a ? a : b; }
inline float max_nan(float a, float b) { return b < a || a != a ? a : b; }

}  // namespace emu

using __nv_bfloat16 = emu::Half<emu::Element::Bf16>;
using __nv_bfloat162 = emu::Pair<emu::Element::Bf16>;
using __half = emu::Half<emu::Element::F16>;
using __half2 = emu::Pair<emu::Element::F16>;

#define EMU_HALF_UNARY(single, pair, value)    \
  template <emu::Element T>                    \
  emu::Half<T> single(emu::Half<T> operand) {  \
    float a = operand;                         \
    return value;                              \
  }                                            \
  template <emu::Element T>                    \
  emu::Pair<T> pair(emu::Pair<T> a) {          \
    return {single(a.x), single(a.y)};         \
  }
EMU_HALF_UNARY(operator-, operator-, -a)
EMU_HALF_UNARY(__habs, __habs2, fabs(a))
EMU_HALF_UNARY(hexp, h2exp, exp(a))
EMU_HALF_UNARY(hlog, h2log, log(a))
EMU_HALF_UNARY(hsin, h2sin, sin(a))
EMU_HALF_UNARY(hcos, h2cos, cos(a))
EMU_HALF_UNARY(htanh, h2tanh, tanh(a))
EMU_HALF_UNARY(hsqrt, h2sqrt, sqrt(a))
EMU_HALF_UNARY(hrsqrt, h2rsqrt, rsqrt(a))
EMU_HALF_UNARY(hceil, h2ceil, ceil(a))
EMU_HALF_UNARY(hfloor, h2floor, floor(a))
EMU_HALF_UNARY(htrunc, h2trunc, trunc(a))
EMU_HALF_UNARY(hrint, h2rint, rint(a))

#define EMU_HALF_BINARY(single, pair, value)                   \
  template <emu::Element T>                                    \
  emu::Half<T> single(emu::Half<T> left, emu::Half<T> right) { \
    float a = left, b = right;                                 \
    return value;                                              \
  }                                                            \
  template <emu::Element T>                                    \
  emu::Pair<T> pair(emu::Pair<T> a, emu::Pair<T> b) {          \
    return {single(a.x, b.x), single(a.y, b.y)};               \
  }
EMU_HALF_BINARY(operator+, operator+, a + b)
EMU_HALF_BINARY(operator-, operator-, a - b)
EMU_HALF_BINARY(operator*, operator*, a * b)
EMU_HALF_BINARY(operator/, operator/, a / b)
EMU_HALF_BINARY(__hadd, __hadd2, a + b)
EMU_HALF_BINARY(__hsub, __hsub2, a - b)
EMU_HALF_BINARY(__hmul, __hmul2, a * b)
EMU_HALF_BINARY(__hmin, __hmin2, min(a, b))
EMU_HALF_BINARY(__hmax, __hmax2, max(a, b))
EMU_HALF_BINARY(__hmin_nan, __hmin2_nan, emu::min_nan(a, b))
EMU_HALF_BINARY(__hmax_nan, __hmax2_nan, emu::max_nan(a, b))

template <emu::Element T>
emu::Half<T> __hfma(emu::Half<T> a, emu::Half<T> b, emu::Half<T> c) {
  return __builtin_fmaf(a, b, c);
}

template <emu::Element T>
emu::Pair<T> __hfma2(emu::Pair<T> a, emu::Pair<T> b, emu::Pair<T> c) {
  return {__hfma(a.x, b.x, c.x), __hfma(a.y, b.y, c.y)};
}

inline bool __hisnan(float x) { return x != x; }
inline bool __hisinf(float x) { return __builtin_isinf(x); }
inline float __bfloat162float(__nv_bfloat16 x) { return x; }
inline float __half2float(__half x) { return x; }
inline __nv_bfloat16 __float2bfloat16(float x) { return x; }
inline __half __float2half(float x) { return x; }
inline __nv_bfloat162 __floats2bfloat162_rn(float x, float y) { return {x, y}; }
inline __half2 __floats2half2_rn(float x, float y) { return {x, y}; }
