// The PTX instructions that involve one thread only, and are too long for a macro in ptx.h.

#include <cfloat>
#include <cmath>

#include "emulator.h"

namespace emu {
namespace {

// Rounding to f32 and then to bf16 could round twice. Rounding to odd first prevents that.
u16 fma_bf16(u16 a, u16 b, u16 c) {
  double exact = double(from_bf16(a)) * from_bf16(b) + from_bf16(c);
  float rounded = exact;
  u32 bits = __builtin_bit_cast(u32, rounded);
  if (rounded != exact && std::isfinite(rounded)) {
    bits = (bits - (std::fabs(rounded) > std::fabs(exact))) | 1;
  }
  return to_bf16(__builtin_bit_cast(float, bits));
}

}  // namespace

EXPORT u32 emu_prmt(u32 a, u32 b, u32 selector) { return permute_bytes(a, b, selector); }

EXPORT u32 emu_pack_bf16(float high, float low) { return u32(to_bf16(high)) << 16 | to_bf16(low); }

EXPORT u32 emu_fma_bf16x2(u32 a, u32 b, u32 c) {
  return u32(fma_bf16(a >> 16, b >> 16, c >> 16)) << 16 | fma_bf16(a, b, c);
}

EXPORT float emu_ex2_ftz(float x) {
  float power = exp2f(x);
  return power < FLT_MIN ? 0 : power;
}

EXPORT void* emu_global(u64 address, u32 bytes, bool write) {
  if (address & (bytes - 1)) trap("misaligned access: %u bytes at %#lx", bytes, address);
  if (counting) count_access(__builtin_return_address(0), address, bytes, write);
  return (void*)address;
}

EXPORT float emu_atomic_add_f32(u64 address, float value) {
  float* cell = (float*)emu_global(address, 4, true);
  float old = *cell;
  *cell = old + value;
  running.order_matters = true;
  return old;
}

}  // namespace emu
