// The `wmma` calls that cubek's products make. Each lane hands in its fragments, and the scheduler
// works on them in place.

#include <immintrin.h>

#include "emulator.h"

namespace emu {
namespace {

// The largest fragment is 32 by 16.
constexpr u32 MOST_ELEMENTS = 512;

struct Transfer {
  char* memory;
  u32 stride;
  bool column_major, store;
};

const Fragment* fragments[32];
Transfer transfers[32];

u32 element_bytes(Element type) { return type == Element::Bf16 || type == Element::F16 ? 2 : 4; }
u32 lane_elements(const Fragment& fragment) { return fragment.rows * fragment.columns / 32; }

// A lane's elements never span two rows.
template <class T>
void copy(const Transfer& transfer) {
  u32 count = lane_elements(*fragments[0]), columns = fragments[0]->columns;
  u64 row_step = transfer.column_major ? 1 : transfer.stride;
  u64 column_step = transfer.column_major ? transfer.stride : 1;
  u32 row = 0, column = 0;
  for (const Fragment* fragment : fragments) {
    T* held = (T*)fragment->elements;
    T* memory = (T*)transfer.memory + row * row_step + column * column_step;
    if (transfer.store) {
      for (u32 index = 0; index < count; index++) memory[index * column_step] = held[index];
    } else {
      for (u32 index = 0; index < count; index++) held[index] = memory[index * column_step];
    }
    column += count;
    if (column == columns) column = 0, row++;
  }
}

// Which banks a GPU's `wmma` would use is not specified, so no conflicts are counted.
void check_and_count(const Transfer& transfer, const Fragment& shape) {
  u64 bytes = element_bytes(shape.type), start = u64(transfer.memory);
  if (start % 32 || transfer.stride * bytes % 16) {
    trap("misaligned access: wmma needs a pointer aligned to 32 bytes and a stride to 16");
  }
  u64 lines = transfer.column_major ? shape.columns : shape.rows;
  u64 line_bytes = shape.rows * shape.columns / lines * bytes;
  if (near_shared(start)) {
    u64 last = start + (lines - 1) * transfer.stride * bytes + line_bytes - bytes;
    shared_at(emu_shared_address(transfer.memory), bytes);
    shared_at(emu_shared_address((void*)last), bytes);
    running.counts.shared_accesses += counting;
  } else if (counting) {
    for (u64 line = 0; line < lines; line++) {
      count_global(start + line * transfer.stride * bytes, line_bytes, transfer.store);
    }
  }
}

void gather(u32 operand, float* matrix) {
  u32 count = lane_elements(fragments[0][operand]);
  Element type = fragments[0][operand].type;
  for (const Fragment* lane : fragments) {
    const u16* halves = (const u16*)lane[operand].elements;
    const u32* words = (const u32*)lane[operand].elements;
    if (type == Element::Bf16) {
      for (u32 index = 0; index < count; index++) *matrix++ = from_bf16(halves[index]);
    } else if (type == Element::F16) {
      for (u32 index = 0; index < count; index++) *matrix++ = from_f16(halves[index]);
    } else {
      u32 kept = type == Element::Tf32 ? 0xffffe000 : ~0u;
      for (u32 index = 0; index < count; index++) {
        *matrix++ = __builtin_bit_cast(float, words[index] & kept);
      }
    }
  }
}

void scatter_sums(const float* matrix) {
  u32 count = lane_elements(*fragments[0]);
  for (const Fragment* lane : fragments) {
    if (lane->type == Element::F16) {
      for (u32 index = 0; index < count; index++) ((u16*)lane->elements)[index] = to_f16(*matrix++);
    } else {
      for (u32 index = 0; index < count; index++) ((float*)lane->elements)[index] = *matrix++;
    }
  }
}

}  // namespace

EXPORT void emu_wmma_copy(u32 line, const Fragment* fragment, const void* memory, u32 stride,
                          bool column_major, bool store) {
  fragments[emu_thread->lane] = fragment;
  transfers[emu_thread->lane] = {(char*)memory, stride, column_major, store};
  emu_suspend(site(line, Collective::WmmaCopy), nullptr);
}

void finish_wmma_copy() {
  const Transfer& transfer = transfers[0];
  for (const Transfer& other : transfers) {
    if (other.memory != transfer.memory || other.stride != transfer.stride) {
      trap("a divergent warp: its lanes give wmma different pointers or strides");
    }
  }
  check_and_count(transfer, *fragments[0]);
  if (element_bytes(fragments[0]->type) == 2) {
    copy<u16>(transfer);
  } else {
    copy<u32>(transfer);
  }
}

EXPORT void emu_wmma_multiply(u32 line, const Fragment* d_a_b_c) {
  fragments[emu_thread->lane] = d_a_b_c;
  emu_suspend(site(line, Collective::WmmaMultiply), nullptr);
}

void finish_wmma_multiply() {
  alignas(32) float a[MOST_ELEMENTS], b[MOST_ELEMENTS], sums[MOST_ELEMENTS];
  gather(1, a);
  gather(2, b);
  gather(3, sums);
  u32 rows = fragments[0]->rows, columns = fragments[0]->columns, depth = fragments[0][1].columns;
  for (u32 row = 0; row < rows; row++) {
    for (u32 column = 0; column < columns; column += 8) {
      __m256 sum = _mm256_load_ps(sums + row * columns + column);
      for (u32 k = 0; k < depth; k++) {
        __m256 left = _mm256_broadcast_ss(a + row * depth + k);
        sum = _mm256_fmadd_ps(left, _mm256_load_ps(b + k * columns + column), sum);
      }
      _mm256_store_ps(sums + row * columns + column, sum);
    }
  }
  scatter_sums(sums);
  // In units of m16n8k16, as a GPU splits it.
  running.counts.mma += rows * columns * depth / (16 * 8 * 16);
}

}  // namespace emu
