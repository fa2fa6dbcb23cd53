// The kernels of check.py. Each is compiled alone, after the text above the first blank line.
#define SHARED(base) const unsigned base = __cvta_generic_to_shared(memory), lane = threadIdx.x

// Row-major A (16 by 16) and B (16 by 8) come through shared memory, and C is row-major.
extern "C" __global__ void product(const uint4* in, float* out) {
  extern __shared__ __align__(16) char memory[];
  SHARED(base);
  unsigned a[4], b[2];
  float c[4];
  for (unsigned at = lane; at < 48; at += 32) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" : : "r"(base + 16 * at), "l"(in + at), "r"(16));
  }
  asm volatile("cp.async.commit_group; cp.async.commit_group;");
  asm volatile("cp.async.wait_group 1;");
  __syncthreads();
  asm("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];" : "=r"(a[0]), "=r"(a[1]), "=r"(a[2]), "=r"(a[3]) : "r"(base + lane % 16 * 32 + lane / 16 * 16));
  asm("ldmatrix.sync.aligned.m8n8.x2.trans.shared::cta.b16 {%0, %1}, [%2+512];" : "=r"(b[0]), "=r"(b[1]) : "r"(base + lane * 16));
  asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {0f3F800000, 0f3F800000, 0f3F800000, 0f3F800000};" : "=f"(c[0]), "=f"(c[1]), "=f"(c[2]), "=f"(c[3]) : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
  for (int i = 0; i < 4; i++) out[(lane / 4 + i / 2 * 8) * 8 + lane % 4 * 2 + i % 2] = c[i];
}

extern "C" __global__ void scalars(const unsigned* in, unsigned* out) {
  extern __shared__ __align__(16) char memory[];
  SHARED(base);
  unsigned r[8];
  asm("prmt.b32 %0, %1, %2, 0xf861;" : "=r"(r[0]) : "r"(0x33221180), "r"(0x77665544));
  asm("lop3.b32 %0, %1, %2, %3, 0xea;" : "=r"(r[1]) : "r"(0xf0), "r"(0xcc), "r"(0xaa));
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(r[2]) : "f"(1.00390625f), "f"(1.01171875f));
  asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(r[3]) : "r"(0x40003fc0), "r"(0x40403f83), "r"(0x3f803080));
  asm("shfl.sync.bfly.b32 %0, %1, 5, 31, 0xffffffff;" : "=r"(r[4]) : "r"(lane));
  r[5] = __shfl_up_sync(__activemask(), lane + 7, 1) + __shfl_down_sync(__activemask(), lane, 3);
  asm("cp.async.ca.shared.global [%0], [%1], 4, 0; cp.async.wait_all;" : : "r"(base + 4 * lane), "l"(0ul));
  asm("ld.shared.b32 %0, [%1];" : "=r"(r[6]) : "r"(base + 4 * lane));
  asm("fence.acq_rel.gpu; atom.acq_rel.gpu.global.inc.u32 %0, [%1], 9;" : "=r"(r[7]) : "l"(out + 7));
  if (lane == 0) memcpy(out, r, 28);
}

// The conflicts are 0, 31, 0, 2 and 4.
extern "C" __global__ void banks(const uint4* in, uint4* out) {
  extern __shared__ __align__(16) char memory[];
  SHARED(base);
  uint4 const* const from = &in[lane];
  uint4 const v = *from;
  unsigned r;
  ((uint4*)memory)[lane] = v;
  asm("ld.shared.u32 %0, [%1];" : "=r"(r) : "r"(base + 128 * lane));
  asm("ld.shared.u32 %0, [%1];" : "=r"(r) : "r"(base));
  __syncwarp();
  for (int twice = 0; twice < 2; twice++) ((float*)memory)[256 + 2 * lane] = 0;
  asm("st.shared.v4.b32 [%0], {%1, %1, %1, %1};" : : "r"(base + 2048 + 32 * lane), "r"(v.x));
  asm("st.global.cg.v2.f32 [%0], {%1, %1};" : : "l"(out + lane), "f"(1.0f));
}

// Each warp reads what the other wrote. The traps' cases put their own statement for the comment.
extern "C" __global__ void __launch_bounds__(64) swap(const unsigned* __restrict__ in, unsigned* __restrict__ out) {
  extern __shared__ __align__(16) char memory[];
  SHARED(base);
  unsigned* words = (unsigned*)memory;
  words[lane] = lane;
  __syncthreads();
  out[lane] = words[lane ^ 32];
  // BUG
}
