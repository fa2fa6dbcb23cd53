// mma.h. CUDA does not say which lane holds which element of a fragment, so any layout is right.
#pragma once

namespace nvcuda::wmma {

struct matrix_a;
struct matrix_b;
struct accumulator;
struct row_major;
struct col_major;
enum layout_t { mem_row_major, mem_col_major };

namespace precision {
struct tf32;
}

// Rounds to nearest, with ties away from zero.
inline float __float_to_tf32(float x) {
  return x != x ? x : __uint_as_float((__float_as_uint(x) + 0x1000) & 0xffffe000);
}

template <class T, emu::Element Type>
struct Stored {
  using type = T;
  static constexpr emu::Element element = Type;
};

template <class T>
struct Storage;
template <emu::Element Type>
struct Storage<emu::Half<Type>> : Stored<emu::Half<Type>, Type> {};
template <>
struct Storage<float> : Stored<float, emu::Element::F32> {};
template <>
struct Storage<precision::tf32> : Stored<float, emu::Element::Tf32> {};

template <class Use, int M, int N, int K, class T, class Layout = void>
struct fragment {
  static constexpr int rows = __is_same(Use, matrix_b) ? K : M;
  static constexpr int columns = __is_same(Use, matrix_a) ? K : N;
  static constexpr int num_elements = rows * columns / 32;
  static constexpr layout_t layout = __is_same(Layout, col_major) ? mem_col_major : mem_row_major;

  typename Storage<T>::type x[num_elements];

  emu::Fragment describe() const { return {(void*)x, Storage<T>::element, rows, columns}; }
};

template <class F, class T>
void fill_fragment(F& matrix, T value) {
  for (auto& element : matrix.x) element = value;
}

template <class F>
void load_matrix_sync(F& matrix, const void* from, unsigned stride, layout_t layout = F::layout,
                      unsigned line = __builtin_LINE()) {
  emu::Fragment described = matrix.describe();
  emu_wmma_copy(line, &described, from, stride, layout == mem_col_major, false);
}

template <class F>
void store_matrix_sync(void* to, const F& matrix, unsigned stride, layout_t layout,
                       unsigned line = __builtin_LINE()) {
  emu::Fragment described = matrix.describe();
  emu_wmma_copy(line, &described, to, stride, layout == mem_col_major, true);
}

template <class D, class A, class B, class C>
void mma_sync(D& d, const A& a, const B& b, const C& c, unsigned line = __builtin_LINE()) {
  emu::Fragment described[] = {d.describe(), a.describe(), b.describe(), c.describe()};
  emu_wmma_multiply(line, described);
}

}  // namespace nvcuda::wmma
