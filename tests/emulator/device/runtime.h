// What a compiled kernel calls in the driver. Both sides include this.
//
// Kernels are first compiled without optimisation, so whatever takes more than a statement lives in
// the driver, where it is compiled once and optimised.
#pragma once

namespace emu {

using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long;

struct Dim {
  u32 x, y, z;
};

// A fiber. The context switch in threads.cpp depends on the offsets of the first three fields.
struct Thread {
  void* stack_pointer;
  Thread* next;
  // Where it waits: a source line and a `Collective`.
  u32 site;
  u32 lane;
  u32 rank;
  Dim index;
};

struct Block {
  Dim index, size, grid;
  char* shared;
  u32 shared_bytes;
};

// Shared addresses start above zero, as on sm_90, so that a forgotten base shows.
constexpr u32 SHARED_BASE = 1024;

enum class Shuffle : u32 { Index, Up, Down, Butterfly };
enum class Element : u32 { Bf16, F16, Tf32, F32 };

// A lane's part of a `wmma` matrix: an equal run of its elements, in row-major order.
struct Fragment {
  void* elements;
  Element type;
  u32 rows, columns;
};

}  // namespace emu

#pragma GCC visibility push(default)
extern "C" {

extern emu::Thread* emu_thread;
extern emu::Block emu_block;

[[noreturn]] void emu_trap(const char* what);

// Collectives return once the whole warp has arrived. Register i of a result is at [32 * i].
void emu_sync_block(emu::u32 line);
void emu_sync_warp(emu::u32 line);
emu::u32 emu_active_mask();
const emu::u32* emu_ballot(emu::u32 line, bool vote);
const emu::u32* emu_shuffle(emu::u32 line, emu::Shuffle mode, emu::u32 value, emu::u32 operand,
                            emu::u32 clamp, emu::u32 members);
const emu::u32* emu_ldmatrix(emu::u32 line, emu::u32 address, emu::u32 count, bool transposed);

// The four sums are at [0], [1], [64] and [65].
using EmuMma = const float*(emu::u32 a0, emu::u32 a1, emu::u32 a2, emu::u32 a3, emu::u32 b0,
                            emu::u32 b1, float c0, float c1, float c2, float c3, emu::u32 line);
EmuMma emu_mma_bf16, emu_mma_f16;

void emu_wmma_copy(emu::u32 line, const emu::Fragment* fragment, const void* memory,
                   emu::u32 stride, bool column_major, bool store);
void emu_wmma_multiply(emu::u32 line, const emu::Fragment* d_a_b_c);

// These check and count an access, and return where it is on the host.
void* emu_shared(emu::u32 address, emu::u32 bytes);
void* emu_global(emu::u64 address, emu::u32 bytes, bool write);
emu::u32 emu_shared_address(const void* pointer);

void emu_copy_async(emu::u32 to, emu::u64 from, emu::u32 bytes, emu::u32 source_bytes);
void emu_commit_copies();
void emu_wait_copies(emu::u32 groups_left);

emu::u32 emu_prmt(emu::u32 a, emu::u32 b, emu::u32 selector);
emu::u32 emu_pack_bf16(float high, float low);
emu::u32 emu_fma_bf16x2(emu::u32 a, emu::u32 b, emu::u32 c);
float emu_ex2_ftz(float x);
float emu_atomic_add_f32(emu::u64 address, float value);
}
#pragma GCC visibility pop

#define EMU_INLINE inline __attribute__((always_inline))

namespace emu {

EMU_INLINE float from_bf16(u16 bits) { return __builtin_bit_cast(float, u32(bits) << 16); }
EMU_INLINE float from_f16(u16 bits) { return __builtin_bit_cast(_Float16, bits); }
EMU_INLINE u16 to_f16(float value) { return __builtin_bit_cast(u16, _Float16(value)); }

// Rounds to nearest even, and gives CUDA's NaN.
EMU_INLINE u16 to_bf16(float value) {
  u32 bits = __builtin_bit_cast(u32, value);
  return value != value ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

// A selector's top bit asks for the byte's sign, so the table's upper half holds the signs.
EMU_INLINE u32 permute_bytes(u32 a, u32 b, u32 selector) {
  using Bytes = char __attribute__((vector_size(16)));
  using Words = u32 __attribute__((vector_size(16)));
  using Halves = u64 __attribute__((vector_size(16)));
  Bytes bytes = Bytes(Halves{u64(b) << 32 | a, 0});
  Halves table = __builtin_shufflevector(Halves(bytes), Halves(bytes < 0), 0, 2);
  Words picks = {__builtin_ia32_pdep_si(selector, 0x0f0f0f0f), 0, 0, 0};
  return Words(__builtin_ia32_pshufb128(Bytes(table), Bytes(picks)))[0];
}

}  // namespace emu
