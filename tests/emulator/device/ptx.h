// Inline PTX: a macro for each instruction, whose arguments are its operands in order.
//
// translate.cpp makes the name. It drops the qualifiers that change nothing here (`.sync`,
// `.aligned`, `::cta`, scopes, orderings and cache hints) and gives every 32-bit load, store and
// move the type `b32`. Vectors are flattened, and `[address]` becomes an integer. Macros, unlike
// inline functions, add next to nothing to the time that an unrolled kernel takes to compile.
#pragma once

// An untyped operand may be a float or an integer.
#define EMU_BITS(x) __builtin_bit_cast(emu::u32, x)
#define EMU_SET(d, bits) d = __builtin_bit_cast(__typeof__(d), emu::u32(bits))

// The driver counts an instruction's access as a whole, so its parts are hidden from the sanitizer.
#ifdef __SANITIZE_THREAD__
template <class T>
__attribute__((no_sanitize_thread)) T emu_load(const void* from, int index) {
  return ((const T*)from)[index];
}

template <class T>
__attribute__((no_sanitize_thread)) void emu_store(void* to, int index, T value) {
  ((T*)to)[index] = value;
}

#define EMU_LOAD(T, from, index) emu_load<T>(from, index)
#define EMU_STORE(T, to, index, value) emu_store<T>(to, index, value)
#else
#define EMU_LOAD(T, from, index) ((const T*)(from))[index]
#define EMU_STORE(T, to, index, value) ((T*)(to))[index] = value
#endif

#define EMU_GET1(from, step, a) \
  const void* emu_at = from;    \
  EMU_SET(a, EMU_LOAD(emu::u32, emu_at, 0))
#define EMU_GET2(from, step, a, b) \
  EMU_GET1(from, step, a);         \
  EMU_SET(b, EMU_LOAD(emu::u32, emu_at, step))
#define EMU_GET4(from, step, a, b, c, d)            \
  EMU_GET2(from, step, a, b);                       \
  EMU_SET(c, EMU_LOAD(emu::u32, emu_at, 2 * step)); \
  EMU_SET(d, EMU_LOAD(emu::u32, emu_at, 3 * step))

#define EMU_PUT1(to, a) \
  void* emu_at = to;    \
  EMU_STORE(emu::u32, emu_at, 0, EMU_BITS(a))
#define EMU_PUT2(to, a, b) \
  EMU_PUT1(to, a);         \
  EMU_STORE(emu::u32, emu_at, 1, EMU_BITS(b))
#define EMU_PUT4(to, a, b, c, d)               \
  EMU_PUT2(to, a, b);                          \
  EMU_STORE(emu::u32, emu_at, 2, EMU_BITS(c)); \
  EMU_STORE(emu::u32, emu_at, 3, EMU_BITS(d))

// Tensor cores.

#define EMU_MMA(multiply, d0, d1, d2, d3, ...)             \
  const float* emu_sums = multiply(__VA_ARGS__, __LINE__); \
  d0 = emu_sums[0];                                        \
  d1 = emu_sums[1];                                        \
  d2 = emu_sums[64];                                       \
  d3 = emu_sums[65]
#define ptx_mma_m16n8k16_row_col_f32_bf16_bf16_f32(...) EMU_MMA(emu_mma_bf16, __VA_ARGS__)
#define ptx_mma_m16n8k16_row_col_f32_f16_f16_f32(...) EMU_MMA(emu_mma_f16, __VA_ARGS__)
#define ptx_mma_m16n8k8_row_col_f32_bf16_bf16_f32(d0, d1, d2, d3, a0, a1, b, ...) \
  EMU_MMA(emu_mma_bf16, d0, d1, d2, d3, a0, a1, 0, 0, b, 0, __VA_ARGS__)
#define ptx_mma_m16n8k8_row_col_f32_f16_f16_f32(d0, d1, d2, d3, a0, a1, b, ...) \
  EMU_MMA(emu_mma_f16, d0, d1, d2, d3, a0, a1, 0, 0, b, 0, __VA_ARGS__)

#define EMU_LDMATRIX(count, transposed, at, ...) \
  EMU_GET##count(emu_ldmatrix(__LINE__, at, count, transposed), 32, __VA_ARGS__)
#define ptx_ldmatrix_m8n8_x1_shared_b16(a, at) EMU_LDMATRIX(1, false, at, a)
#define ptx_ldmatrix_m8n8_x2_shared_b16(a, b, at) EMU_LDMATRIX(2, false, at, a, b)
#define ptx_ldmatrix_m8n8_x4_shared_b16(a, b, c, d, at) EMU_LDMATRIX(4, false, at, a, b, c, d)
#define ptx_ldmatrix_m8n8_x1_trans_shared_b16(a, at) EMU_LDMATRIX(1, true, at, a)
#define ptx_ldmatrix_m8n8_x2_trans_shared_b16(a, b, at) EMU_LDMATRIX(2, true, at, a, b)
#define ptx_ldmatrix_m8n8_x4_trans_shared_b16(a, b, c, d, at) EMU_LDMATRIX(4, true, at, a, b, c, d)

// Warps and blocks.

#define EMU_SHUFFLE(mode, d, a, ...) \
  EMU_SET(d, *emu_shuffle(__LINE__, emu::Shuffle::mode, EMU_BITS(a), __VA_ARGS__))
#define ptx_shfl_idx_b32(...) EMU_SHUFFLE(Index, __VA_ARGS__)
#define ptx_shfl_up_b32(...) EMU_SHUFFLE(Up, __VA_ARGS__)
#define ptx_shfl_down_b32(...) EMU_SHUFFLE(Down, __VA_ARGS__)
#define ptx_shfl_bfly_b32(...) EMU_SHUFFLE(Butterfly, __VA_ARGS__)
#define ptx_bar_warp(members) __syncwarp()
#define ptx_fence()
#define ptx_membar()

// Asynchronous copies. Without a source size, all of it is read.

#define EMU_COPY(to, from, bytes, source_bytes, ...) emu_copy_async(to, from, bytes, source_bytes)
#define ptx_cp_async_ca_shared_global(to, from, ...) EMU_COPY(to, from, __VA_ARGS__, __VA_ARGS__)
#define ptx_cp_async_cg_shared_global(to, from, bytes, ...)  \
  static_assert(bytes == 16, "cp.async.cg copies 16 bytes"); \
  EMU_COPY(to, from, bytes, ##__VA_ARGS__, bytes)
#define ptx_cp_async_commit_group() emu_commit_copies()
#define ptx_cp_async_wait_group(groups_left) emu_wait_copies(groups_left)
#define ptx_cp_async_wait_all() emu_commit_copies(), emu_wait_copies(0)

// Loads and stores.

#define ptx_cvta_to_shared_u64(d, pointer) d = emu_shared_address((const void*)(pointer))
#define ptx_cvta_to_global_u64(d, pointer) d = (__typeof__(d))(pointer)

#define ptx_ld_shared_b32(a, at) EMU_GET1(emu_shared(at, 4), 1, a)
#define ptx_ld_shared_v2_b32(a, b, at) EMU_GET2(emu_shared(at, 8), 1, a, b)
#define ptx_ld_shared_v4_b32(a, b, c, d, at) EMU_GET4(emu_shared(at, 16), 1, a, b, c, d)
#define ptx_st_shared_b32(at, ...) EMU_PUT1(emu_shared(at, 4), __VA_ARGS__)
#define ptx_st_shared_v2_b32(at, ...) EMU_PUT2(emu_shared(at, 8), __VA_ARGS__)
#define ptx_st_shared_v4_b32(at, ...) EMU_PUT4(emu_shared(at, 16), __VA_ARGS__)
#define ptx_ld_shared_b16(d, at) d = EMU_LOAD(emu::u16, emu_shared(at, 2), 0)
#define ptx_st_shared_b16(at, a) EMU_STORE(emu::u16, emu_shared(at, 2), 0, a)

#define ptx_ld_global_b32(a, at) EMU_GET1(emu_global(at, 4, false), 1, a)
#define ptx_ld_global_v2_b32(a, b, at) EMU_GET2(emu_global(at, 8, false), 1, a, b)
#define ptx_ld_global_v4_b32(a, b, c, d, at) EMU_GET4(emu_global(at, 16, false), 1, a, b, c, d)
#define ptx_st_global_b32(at, ...) EMU_PUT1(emu_global(at, 4, true), __VA_ARGS__)
#define ptx_st_global_v2_b32(at, ...) EMU_PUT2(emu_global(at, 8, true), __VA_ARGS__)
#define ptx_st_global_v4_b32(at, ...) EMU_PUT4(emu_global(at, 16, true), __VA_ARGS__)
#define ptx_ld_global_b16(d, at) d = EMU_LOAD(emu::u16, emu_global(at, 2, false), 0)
#define ptx_st_global_b16(at, a) EMU_STORE(emu::u16, emu_global(at, 2, true), 0, a)

// Atomics. A fiber is never interrupted, so plain accesses will do.

#define EMU_ATOMIC(T, d, at, value)               \
  void* emu_at = emu_global(at, sizeof(T), true); \
  T emu_old = EMU_LOAD(T, emu_at, 0);             \
  EMU_STORE(T, emu_at, 0, value);                 \
  d = emu_old
#define ptx_atom_inc_u32(d, at, b) EMU_ATOMIC(emu::u32, d, at, emu_old >= (b) ? 0 : emu_old + 1)
#define ptx_atom_add_u32(d, at, b) EMU_ATOMIC(emu::u32, d, at, emu_old + (b))
#define ptx_atom_add_u64(d, at, b) EMU_ATOMIC(emu::u64, d, at, emu_old + (b))
#define ptx_atom_min_u32(d, at, b) EMU_ATOMIC(emu::u32, d, at, min<emu::u32>(emu_old, b))
#define ptx_atom_max_u32(d, at, b) EMU_ATOMIC(emu::u32, d, at, max<emu::u32>(emu_old, b))
#define ptx_atom_min_s32(d, at, b) EMU_ATOMIC(int, d, at, min<int>(emu_old, b))
#define ptx_atom_max_s32(d, at, b) EMU_ATOMIC(int, d, at, max<int>(emu_old, b))
#define ptx_atom_add_f32(d, at, b) d = emu_atomic_add_f32(at, b)

// Arithmetic.

#ifdef __OPTIMIZE__
#define ptx_prmt_b32(d, a, b, c) EMU_SET(d, emu::permute_bytes(EMU_BITS(a), EMU_BITS(b), c))
#else
#define ptx_prmt_b32(d, a, b, c) EMU_SET(d, emu_prmt(EMU_BITS(a), EMU_BITS(b), c))
#endif

namespace emu {

// Bit 4a + 2b + c of the table is the result for those three input bits.
template <u32 Table>
u32 lop3(u32 a, u32 b, u32 c) {
  return (Table & 1 ? ~a & ~b & ~c : 0) | (Table & 2 ? ~a & ~b & c : 0) |
         (Table & 4 ? ~a & b & ~c : 0) | (Table & 8 ? ~a & b & c : 0) |
         (Table & 16 ? a & ~b & ~c : 0) | (Table & 32 ? a & ~b & c : 0) |
         (Table & 64 ? a & b & ~c : 0) | (Table & 128 ? a & b & c : 0);
}

}  // namespace emu

#define ptx_lop3_b32(d, a, b, c, table) \
  EMU_SET(d, emu::lop3<(table)>(EMU_BITS(a), EMU_BITS(b), EMU_BITS(c)))
#define ptx_mov_b32(d, a) EMU_SET(d, EMU_BITS(a))
#define ptx_cvt_u32_u64(d, a) d = emu::u32(a)
#define ptx_cvt_rn_bf16x2_f32(d, high, low) d = emu_pack_bf16(high, low)
#define ptx_cvt_rn_f16x2_f32(d, high, low) d = EMU_BITS(__floats2half2_rn(low, high))
#define ptx_fma_rn_bf16x2(d, a, b, c) d = emu_fma_bf16x2(a, b, c)
#define ptx_fma_rn_f32(d, a, b, c) d = __builtin_fmaf(a, b, c)
#define ptx_ex2_approx_ftz_f32(d, a) d = emu_ex2_ftz(a)
#define ptx_ex2_approx_f32(d, a) d = __builtin_exp2f(a)
#define ptx_lg2_approx_ftz_f32(d, a) d = __builtin_log2f(a)
#define ptx_rcp_approx_ftz_f32(d, a) d = 1.0f / (a)
#define ptx_min_NaN_f32(d, a, b) d = emu::min_nan(a, b)
#define ptx_max_NaN_f32(d, a, b) d = emu::max_nan(a, b)
