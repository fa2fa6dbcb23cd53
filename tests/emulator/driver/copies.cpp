// Copies to, from and within the GPU. A plain copy is a pitched one of a single row.

#include "emulator.h"

namespace emu {

// One side of the driver's `CUDA_MEMCPY2D`.
struct CopySide {
  enum Memory { HOST = 1, DEVICE = 2 };

  u64 x_bytes, y;
  Memory memory;
  const void* host;
  u64 device;
  void* array;
  u64 pitch;

  u64 row(u64 index) const {
    return (memory == HOST ? u64(host) : device) + (y + index) * pitch + x_bytes;
  }
};

struct Copy {
  CopySide from, to;
  u64 row_bytes, rows;
};

namespace {

CopySide on_host(const void* pointer) { return {0, 0, CopySide::HOST, pointer, 0, nullptr, 0}; }
CopySide on_gpu(u64 address) { return {0, 0, CopySide::DEVICE, nullptr, address, nullptr, 0}; }

void check_bounds(const Copy& copy, const CopySide& side) {
  if (side.memory == CopySide::HOST) return;
  u64 start = side.row(0), end = side.row(copy.rows - 1) + copy.row_bytes;
  if (allocation_at(start, end - start)) return;
  const Allocation* first = allocation_at(start, 1);
  trap("%s, by a copy of %lu bytes", describe_global(first ? first->end() : start).c_str(),
       copy.rows * copy.row_bytes);
}

void run(const Copy& copy) {
  if (copy.rows == 0 || copy.row_bytes == 0) return;
  check_bounds(copy, copy.from);
  check_bounds(copy, copy.to);
  for (u64 row = 0; row < copy.rows; row++) {
    void* to = (void*)copy.to.row(row);
    if (!settings().dry) {
      memmove(to, (const void*)copy.from.row(row), copy.row_bytes);
    } else if (copy.to.memory == CopySide::HOST) {
      memset(to, 0, copy.row_bytes);
    }
  }
}

Result start(const Copy& copy, Stream* stream) {
  LOCKED;
  if (copy.to.memory == CopySide::HOST) {
    forbid_in_capture(stream, "a read");
    report.reads++;
    report.read_bytes += copy.rows * copy.row_bytes;
    report.events += 'R';
  } else if (copy.from.memory == CopySide::HOST) {
    forbid_in_capture(stream, "an upload");
    report.uploads++;
    report.upload_bytes += copy.rows * copy.row_bytes;
  }
  submit(stream, [copy] { run(copy); });
  return SUCCESS;
}

}  // namespace

EXPORT Result cuMemcpy2DAsync_v2(const Copy* copy, Stream* stream) { return start(*copy, stream); }

EXPORT Result cuMemcpyHtoDAsync_v2(u64 to, const void* from, u64 bytes, Stream* stream) {
  return start({on_host(from), on_gpu(to), bytes, 1}, stream);
}

EXPORT Result cuMemcpyDtoHAsync_v2(void* to, u64 from, u64 bytes, Stream* stream) {
  return start({on_gpu(from), on_host(to), bytes, 1}, stream);
}

EXPORT Result cuMemcpyDtoDAsync_v2(u64 to, u64 from, u64 bytes, Stream* stream) {
  return start({on_gpu(from), on_gpu(to), bytes, 1}, stream);
}

}  // namespace emu
