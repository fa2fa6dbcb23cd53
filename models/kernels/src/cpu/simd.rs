//! Vector instructions, chosen at run time.
#![allow(unsafe_code)]

#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::*;
use std::sync::LazyLock;

use crate::NF4_LEVELS;

/// The instruction sets that have kernels, weakest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Isa {
    Portable,
    #[cfg(target_arch = "x86_64")]
    Avx2,
    #[cfg(target_arch = "x86_64")]
    Avx512,
}

/// The few vector operations that the product needs.
///
/// # Safety
/// Each method needs its instruction set, and pointers that are valid for one vector.
pub(super) trait Simd {
    type Vector: Copy;
    const LANES: usize;
    /// The most rows whose two sums each fit in registers.
    const ROWS: usize;
    /// The most rows for which decoding NF4 again in each tile is quicker than storing it.
    const FUSED_NF4_ROWS: usize = 4;

    unsafe fn splat(value: f32) -> Self::Vector;
    unsafe fn load(from: *const f32) -> Self::Vector;
    unsafe fn store(to: *mut f32, value: Self::Vector);
    /// `a * b + c`.
    unsafe fn mul_add(a: Self::Vector, b: Self::Vector, c: Self::Vector) -> Self::Vector;
    /// Widens the low and the high halves of `LANES` words.
    unsafe fn load_bf16_pairs(from: *const u32) -> [Self::Vector; 2];
    unsafe fn load_f16(from: *const u16) -> Self::Vector;
    /// The levels of the low and the high halves of `LANES` bytes, from `group * LANES` on, of 16.
    unsafe fn load_nf4_pairs(from: *const u8, group: usize) -> [Self::Vector; 2];
    unsafe fn mul(a: Self::Vector, b: Self::Vector) -> Self::Vector;
    /// Pulls a cache line into the second cache.
    unsafe fn prefetch(_line: *const u8) {}
    /// Pulls one into the first, if the kernel would otherwise wait for it.
    unsafe fn prefetch_near(_line: *const u8) {}
    /// The same pointer, which the compiler must keep in a register of its own. It would otherwise
    /// derive a tall tile's rows from each other, in one slow chain of additions.
    unsafe fn pinned(pointer: *const f32) -> *const f32 {
        pointer
    }
}

pub(super) struct Portable;
#[cfg(target_arch = "x86_64")]
pub(super) struct Avx2;
#[cfg(target_arch = "x86_64")]
pub(super) struct Avx512;

/// The name of the instruction set in use: the best that the CPU has, unless the variable
/// `TEMPER_SIMD` names a weaker one.
pub fn instruction_set() -> &'static str {
    Isa::chosen().name()
}

/// Runs `work` compiled for the chosen instruction set. Mark the closure and all that it calls
/// `#[inline(always)]`, and the compiler vectorises their loops.
#[inline(always)]
pub(super) fn vectorized<R>(work: impl FnOnce() -> R) -> R {
    match Isa::chosen() {
        Isa::Portable => work(),
        // SAFETY: `chosen` gives only what the CPU has.
        #[cfg(target_arch = "x86_64")]
        Isa::Avx2 => unsafe { with_avx2(work) },
        // SAFETY: as above.
        #[cfg(target_arch = "x86_64")]
        Isa::Avx512 => unsafe { with_avx512(work) },
    }
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2,fma,f16c")]
pub(super) fn with_avx2<R>(work: impl FnOnce() -> R) -> R {
    work()
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx512f")]
pub(super) fn with_avx512<R>(work: impl FnOnce() -> R) -> R {
    work()
}

/// Writes the transpose of the 8 by 8 block at the start of `from` to the start of `to`.
#[inline(always)]
pub(super) fn transpose_8x8(
    isa: Isa,
    from: &[f32],
    from_row: usize,
    to: &mut [f32],
    to_row: usize,
) {
    assert!(from.len() >= 7 * from_row + 8 && to.len() >= 7 * to_row + 8);
    #[cfg(target_arch = "x86_64")]
    if isa >= Isa::Avx2 {
        // SAFETY: `isa` comes from `chosen`, and the assertion covers every access.
        return unsafe {
            for half in [0, 4] {
                let at = |row: usize| from.as_ptr().add(row * from_row + half);
                let r0 = _mm256_loadu2_m128(at(4), at(0));
                let r1 = _mm256_loadu2_m128(at(5), at(1));
                let r2 = _mm256_loadu2_m128(at(6), at(2));
                let r3 = _mm256_loadu2_m128(at(7), at(3));
                let (low01, high01) = (_mm256_unpacklo_ps(r0, r1), _mm256_unpackhi_ps(r0, r1));
                let (low23, high23) = (_mm256_unpacklo_ps(r2, r3), _mm256_unpackhi_ps(r2, r3));
                let to = to.as_mut_ptr().add(half * to_row);
                _mm256_storeu_ps(to, _mm256_shuffle_ps::<0x44>(low01, low23));
                _mm256_storeu_ps(to.add(to_row), _mm256_shuffle_ps::<0xee>(low01, low23));
                _mm256_storeu_ps(to.add(2 * to_row), _mm256_shuffle_ps::<0x44>(high01, high23));
                _mm256_storeu_ps(to.add(3 * to_row), _mm256_shuffle_ps::<0xee>(high01, high23));
            }
        };
    }
    let _ = isa;
    for (row, column) in (0..8).flat_map(|row| (0..8).map(move |column| (row, column))) {
        to[column * to_row + row] = from[row * from_row + column];
    }
}

impl Isa {
    #[inline(always)]
    pub(super) fn chosen() -> Self {
        static CHOSEN: LazyLock<Isa> = LazyLock::new(|| {
            let wanted = std::env::var("TEMPER_SIMD").unwrap_or_default();
            let available = Isa::available();
            let named = available.iter().find(|isa| isa.name().eq_ignore_ascii_case(&wanted));
            *named.or(available.last()).unwrap_or(&Isa::Portable)
        });
        *CHOSEN
    }

    fn available() -> Vec<Self> {
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("avx2")
            && is_x86_feature_detected!("fma")
            && is_x86_feature_detected!("f16c")
        {
            let wide = is_x86_feature_detected!("avx512f").then_some(Self::Avx512);
            return [Self::Portable, Self::Avx2].into_iter().chain(wide).collect();
        }
        vec![Self::Portable]
    }

    fn name(self) -> &'static str {
        match self {
            Self::Portable => "portable",
            #[cfg(target_arch = "x86_64")]
            Self::Avx2 => "avx2",
            #[cfg(target_arch = "x86_64")]
            Self::Avx512 => "avx512",
        }
    }
}

/// Implements [`Simd`]'s methods, each as one inlined unsafe expression.
macro_rules! methods {
    ($(fn $name:ident($($argument:ident: $type:ty),*) $(-> $result:ty)? $body:block)*) => {$(
        #[inline(always)]
        #[allow(unused_unsafe)]
        unsafe fn $name($($argument: $type),*) $(-> $result)? {
            // SAFETY: the trait's contract.
            unsafe { $body }
        }
    )*};
}

impl Simd for Portable {
    type Vector = [f32; 4];
    const LANES: usize = 4;
    const ROWS: usize = 6;

    methods! {
        fn splat(value: f32) -> [f32; 4] { [value; 4] }
        fn load(from: *const f32) -> [f32; 4] { from.cast::<[f32; 4]>().read() }
        fn store(to: *mut f32, value: [f32; 4]) { to.cast::<[f32; 4]>().write(value) }
        fn mul_add(a: [f32; 4], b: [f32; 4], c: [f32; 4]) -> [f32; 4] {
            // Without the instruction, `mul_add` is a slow library call.
            let fused = cfg!(target_arch = "aarch64");
            std::array::from_fn(|i| if fused { a[i].mul_add(b[i], c[i]) } else { a[i] * b[i] + c[i] })
        }
        fn load_bf16_pairs(from: *const u32) -> [[f32; 4]; 2] {
            let words = from.cast::<[u32; 4]>().read_unaligned();
            [words.map(|w| f32::from_bits(w << 16)), words.map(|w| f32::from_bits(w & !0xffff))]
        }
        fn load_nf4_pairs(from: *const u8, group: usize) -> [[f32; 4]; 2] {
            let bytes = from.cast::<[u8; 4]>().add(group).read();
            [0, 4].map(|shift| bytes.map(|byte| NF4_LEVELS[usize::from(byte >> shift & 0xf)]))
        }
        fn mul(a: [f32; 4], b: [f32; 4]) -> [f32; 4] { std::array::from_fn(|i| a[i] * b[i]) }
        fn load_f16(from: *const u16) -> [f32; 4] {
            from.cast::<[u16; 4]>().read().map(|bits| half::f16::from_bits(bits).to_f32())
        }
    }
}

#[cfg(target_arch = "x86_64")]
impl Simd for Avx2 {
    type Vector = __m256;
    const LANES: usize = 8;
    const ROWS: usize = 6;

    methods! {
        fn splat(value: f32) -> __m256 { _mm256_set1_ps(value) }
        fn load(from: *const f32) -> __m256 { _mm256_loadu_ps(from) }
        fn store(to: *mut f32, value: __m256) { _mm256_storeu_ps(to, value) }
        fn mul_add(a: __m256, b: __m256, c: __m256) -> __m256 { _mm256_fmadd_ps(a, b, c) }
        fn load_bf16_pairs(from: *const u32) -> [__m256; 2] {
            let words = _mm256_loadu_si256(from.cast());
            let high = _mm256_and_si256(words, _mm256_set1_epi32(!0xffff));
            [_mm256_castsi256_ps(_mm256_slli_epi32::<16>(words)), _mm256_castsi256_ps(high)]
        }
        fn load_nf4_pairs(from: *const u8, group: usize) -> [__m256; 2] { levels_avx2(from, group) }
        fn mul(a: __m256, b: __m256) -> __m256 { _mm256_mul_ps(a, b) }
        fn load_f16(from: *const u16) -> __m256 { _mm256_cvtph_ps(_mm_loadu_si128(from.cast())) }
        fn prefetch(line: *const u8) { _mm_prefetch::<_MM_HINT_T1>(line.cast()) }
    }
}

#[cfg(target_arch = "x86_64")]
impl Simd for Avx512 {
    type Vector = __m512;
    const LANES: usize = 16;
    const ROWS: usize = 12;
    const FUSED_NF4_ROWS: usize = 24;

    methods! {
        fn splat(value: f32) -> __m512 { _mm512_set1_ps(value) }
        fn load(from: *const f32) -> __m512 { _mm512_loadu_ps(from) }
        fn store(to: *mut f32, value: __m512) { _mm512_storeu_ps(to, value) }
        fn mul_add(a: __m512, b: __m512, c: __m512) -> __m512 { _mm512_fmadd_ps(a, b, c) }
        fn load_bf16_pairs(from: *const u32) -> [__m512; 2] {
            let words = _mm512_loadu_si512(from.cast());
            let high = _mm512_and_si512(words, _mm512_set1_epi32(!0xffff));
            [_mm512_castsi512_ps(_mm512_slli_epi32::<16>(words)), _mm512_castsi512_ps(high)]
        }
        fn load_nf4_pairs(from: *const u8, _group: usize) -> [__m512; 2] {
            // A permutation reads only the low four bits of each index.
            let bytes = _mm512_cvtepu8_epi32(_mm_loadu_si128(from.cast()));
            let levels = _mm512_loadu_ps(NF4_LEVELS.as_ptr());
            [_mm512_permutexvar_ps(bytes, levels), _mm512_permutexvar_ps(_mm512_srli_epi32::<4>(bytes), levels)]
        }
        fn mul(a: __m512, b: __m512) -> __m512 { _mm512_mul_ps(a, b) }
        fn prefetch_near(line: *const u8) { _mm_prefetch::<_MM_HINT_T0>(line.cast()) }
        fn pinned(pointer: *const f32) -> *const f32 {
            let mut pointer = pointer;
            std::arch::asm!("/* {} */", inout(reg) pointer, options(pure, readonly, nostack, preserves_flags));
            pointer
        }
        fn load_f16(from: *const u16) -> __m512 { _mm512_cvtph_ps(_mm256_loadu_si256(from.cast())) }
        fn prefetch(line: *const u8) { _mm_prefetch::<_MM_HINT_T1>(line.cast()) }
    }
}

/// Looks up each of a level's four bytes in a table of its own, and interleaves the results. AMD's
/// cores do that far faster than a permutation of floats. The two groups share the look-ups.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
unsafe fn levels_avx2(line: *const u8, group: usize) -> [__m256; 2] {
    const TABLES: [[u8; 16]; 4] = {
        let (mut tables, mut index) = ([[0; 16]; 4], 0);
        while index < 64 {
            tables[index % 4][index / 4] = NF4_LEVELS[index / 4].to_le_bytes()[index % 4];
            index += 1;
        }
        tables
    };
    // SAFETY: the caller has AVX2, and the line and each table have 16 bytes.
    unsafe {
        let bytes = _mm256_broadcastsi128_si256(_mm_loadu_si128(line.cast()));
        // Interleaving stays within 128 bits, so each side takes the four codes that it will hold of
        // each vector.
        let words = _mm256_setr_epi32(0, 0, 2, 2, 1, 1, 3, 3);
        let bytes = _mm256_castps_si256(_mm256_permutevar_ps(_mm256_castsi256_ps(bytes), words));
        let codes = _mm256_srlv_epi32(bytes, _mm256_set1_epi64x(4 << 32));
        let codes = _mm256_and_si256(codes, _mm256_set1_epi8(0xf));
        let mut parts = [codes; 4];
        for (part, table) in parts.iter_mut().zip(&TABLES) {
            let table = _mm256_broadcastsi128_si256(_mm_loadu_si128(table.as_ptr().cast()));
            *part = _mm256_shuffle_epi8(table, codes);
        }
        let [a, b, c, d] = parts;
        let (low, high) = match group {
            0 => (_mm256_unpacklo_epi8(a, b), _mm256_unpacklo_epi8(c, d)),
            _ => (_mm256_unpackhi_epi8(a, b), _mm256_unpackhi_epi8(c, d)),
        };
        [
            _mm256_castsi256_ps(_mm256_unpacklo_epi16(low, high)),
            _mm256_castsi256_ps(_mm256_unpackhi_epi16(low, high)),
        ]
    }
}
