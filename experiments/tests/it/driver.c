/* A CUDA driver with no card behind it. It counts memory and checks launches, runs nothing, and reads
 * back zeros. It is built against NVIDIA's own header, so it has only what that version declares.
 *
 * CARD_SM and CARD_MIB describe the card, CARD_VERSION overrides the header's version,
 * CARD_NO_GRAPHS refuses to record, and each kernel's PTX is appended to the file CARD_PTX. */
#include <cuda.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define SLOTS (1 << 20)
#define SLOT_BITS 36
#define MOST_SHARED (99 << 10)
#define HANDLE(out) (*(void **)(out) = (void *)8, CUDA_SUCCESS)

/* Only the device's own thread allocates. An address names its slot. */
static size_t sizes[SLOTS], freed[SLOTS], freed_count, slot_count, used;
static int recording;

static long setting(const char *name, long usual) { return getenv(name) ? atol(getenv(name)) : usual; }
static size_t capacity(void) { return (size_t)setting("CARD_MIB", 24 << 10) << 20; }

static CUresult within(CUdeviceptr at, size_t len) {
  size_t offset = at & ((1ull << SLOT_BITS) - 1);
  if (offset + len > sizes[at >> SLOT_BITS]) abort();
  return CUDA_SUCCESS;
}

CUresult cuInit(unsigned flags) { return CUDA_SUCCESS; }
CUresult cuDriverGetVersion(int *out) { return *out = setting("CARD_VERSION", CUDA_VERSION), CUDA_SUCCESS; }
CUresult cuGetErrorName(CUresult error, const char **out) { return *out = "refused", CUDA_SUCCESS; }
CUresult cuGetErrorString(CUresult error, const char **out) { return cuGetErrorName(error, out); }
CUresult cuDeviceGetCount(int *out) { return *out = 1, CUDA_SUCCESS; }
CUresult cuDeviceGet(CUdevice *out, int index) { return *out = 0, CUDA_SUCCESS; }
CUresult cuDeviceGetName(char *out, int len, CUdevice card) { return snprintf(out, len, "No card"), CUDA_SUCCESS; }
CUresult cuDeviceGetPCIBusId(char *out, int len, CUdevice card) { return CUDA_ERROR_NOT_SUPPORTED; }
CUresult cuDeviceTotalMem(size_t *out, CUdevice card) { return *out = capacity(), CUDA_SUCCESS; }

CUresult cuDeviceGetAttribute(int *out, CUdevice_attribute which, CUdevice card) {
  switch (which) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: *out = setting("CARD_SM", 86) / 10; break;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: *out = setting("CARD_SM", 86) % 10; break;
    case CU_DEVICE_ATTRIBUTE_WARP_SIZE: *out = 32; break;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: *out = 82; break;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: *out = MOST_SHARED; break;
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK:
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X:
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y: *out = 1024; break;
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z: *out = 64; break;
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X: *out = 0x7fffffff; break;
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y:
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z: *out = 65535; break;
    case CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED: *out = 1; break;
    default: return CUDA_ERROR_INVALID_VALUE;
  }
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *out, CUdevice card) { return HANDLE(out); }
CUresult cuDevicePrimaryCtxRelease(CUdevice card) { return CUDA_SUCCESS; }
CUresult cuCtxGetCurrent(CUcontext *out) { return HANDLE(out); }
CUresult cuCtxSetCurrent(CUcontext context) { return CUDA_SUCCESS; }
CUresult cuCtxSynchronize(void) { return CUDA_SUCCESS; }
CUresult cuStreamCreate(CUstream *out, unsigned flags) { return HANDLE(out); }
CUresult cuStreamSynchronize(CUstream stream) { return recording ? CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED : CUDA_SUCCESS; }
CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) { return CUDA_SUCCESS; }
CUresult cuEventCreate(CUevent *out, unsigned flags) { return HANDLE(out); }
CUresult cuEventRecord(CUevent event, CUstream stream) { return CUDA_SUCCESS; }
CUresult cuEventSynchronize(CUevent event) { return CUDA_SUCCESS; }
CUresult cuEventDestroy(CUevent event) { return CUDA_SUCCESS; }

CUresult cuDeviceGetDefaultMemPool(CUmemoryPool *out, CUdevice card) { return HANDLE(out); }
CUresult cuMemPoolSetAttribute(CUmemoryPool pool, CUmemPool_attribute which, void *value) { return CUDA_SUCCESS; }
CUresult cuMemPoolTrimTo(CUmemoryPool pool, size_t keep) { return CUDA_SUCCESS; }
CUresult cuMemGetInfo(size_t *left, size_t *all) { return *all = capacity(), *left = *all - used, CUDA_SUCCESS; }
CUresult cuMemAllocHost(void **out, size_t len) { return posix_memalign(out, 4096, len) ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_SUCCESS; }
CUresult cuMemFreeHost(void *at) { return free(at), CUDA_SUCCESS; }

CUresult cuMemAlloc(CUdeviceptr *out, size_t len) {
  if (recording) abort();
  if (used + len > capacity()) return CUDA_ERROR_OUT_OF_MEMORY;
  size_t slot = freed_count ? freed[--freed_count] : ++slot_count;
  if (slot >= SLOTS) abort();
  used += sizes[slot] = len;
  return *out = slot << SLOT_BITS, CUDA_SUCCESS;
}

CUresult cuMemFree(CUdeviceptr at) {
  size_t slot = at >> SLOT_BITS;
  within(at, 1);
  used -= sizes[slot];
  sizes[slot] = 0;
  return freed[freed_count++] = slot, CUDA_SUCCESS;
}

CUresult cuMemAllocAsync(CUdeviceptr *out, size_t len, CUstream stream) { return cuMemAlloc(out, len); }
CUresult cuMemFreeAsync(CUdeviceptr at, CUstream stream) { return cuMemFree(at); }
CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t len, CUstream stream) { return within(to, len); }
CUresult cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t len, CUstream stream) { return memset(to, 0, len), within(from, len); }
CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t len, CUstream stream) { return within(to, len), within(from, len); }

CUresult cuMemcpy2DAsync(const CUDA_MEMCPY2D *copy, CUstream stream) {
  if (copy->dstMemoryType == CU_MEMORYTYPE_HOST) memset(copy->dstHost, 0, copy->dstPitch * copy->Height);
  return CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
  return getenv("CARD_NO_GRAPHS") ? CUDA_ERROR_NOT_SUPPORTED : (recording = 1, CUDA_SUCCESS);
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *out) { return recording = 0, HANDLE(out); }
CUresult cuGraphGetNodes(CUgraph graph, CUgraphNode *nodes, size_t *count) { return *count = 0, CUDA_SUCCESS; }
CUresult cuGraphInstantiateWithFlags(CUgraphExec *out, CUgraph graph, unsigned long long flags) { return HANDLE(out); }
CUresult cuGraphUpload(CUgraphExec graph, CUstream stream) { return CUDA_SUCCESS; }
CUresult cuGraphLaunch(CUgraphExec graph, CUstream stream) { return CUDA_SUCCESS; }
CUresult cuGraphDestroy(CUgraph graph) { return CUDA_SUCCESS; }
CUresult cuGraphExecDestroy(CUgraphExec graph) { return CUDA_SUCCESS; }

CUresult cuModuleLoadData(CUmodule *out, const void *ptx) {
  FILE *log = getenv("CARD_PTX") ? fopen(getenv("CARD_PTX"), "a") : NULL;
  if (log) fputs(ptx, log), fclose(log);
  return HANDLE(out);
}

CUresult cuModuleGetFunction(CUfunction *out, CUmodule module, const char *name) { return HANDLE(out); }
CUresult cuFuncSetAttribute(CUfunction kernel, CUfunction_attribute which, int value) { return CUDA_SUCCESS; }

CUresult cuLaunchKernel(CUfunction kernel, unsigned x, unsigned y, unsigned z, unsigned width, unsigned height,
                        unsigned depth, unsigned shared, CUstream stream, void **arguments, void **extra) {
  int grid = x && y && z && y <= 65535 && z <= 65535, block = width * height * depth - 1 < 1024;
  return grid && block && shared <= MOST_SHARED ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}
