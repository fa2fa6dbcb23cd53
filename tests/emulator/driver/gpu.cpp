// The GPU that the environment describes, and the driver's calls that ask about it.

#include "emulator.h"

namespace emu {

std::recursive_mutex driver_lock;

namespace {

struct Model {
  u32 sm, multiprocessors, shared_kib;
};

// A T4, an A100, an RTX 3090, an RTX 4090, an H100 SXM and an RTX 5090.
constexpr Model MODELS[] = {{75, 40, 64},  {80, 108, 163}, {86, 82, 99},
                            {89, 128, 99}, {90, 132, 227}, {120, 170, 99}};

// The driver's `CUdevice_attribute`.
enum Attribute {
  MAX_THREADS_PER_BLOCK = 1,
  MAX_BLOCK_DIM_X = 2,
  MAX_BLOCK_DIM_Y = 3,
  MAX_BLOCK_DIM_Z = 4,
  MAX_GRID_DIM_X = 5,
  MAX_GRID_DIM_Y = 6,
  MAX_GRID_DIM_Z = 7,
  MAX_SHARED_MEMORY_PER_BLOCK = 8,
  WARP_SIZE = 10,
  MULTIPROCESSOR_COUNT = 16,
  COMPUTE_CAPABILITY_MAJOR = 75,
  COMPUTE_CAPABILITY_MINOR = 76,
  MAX_SHARED_MEMORY_PER_MULTIPROCESSOR = 81,
  MAX_SHARED_MEMORY_PER_BLOCK_OPTIN = 97,
  MEMORY_POOLS_SUPPORTED = 115,
};

std::string text(const char* name) {
  const char* value = getenv(name);
  return value ? value : "";
}

bool flag(const char* name) { return text(name) != "" && text(name) != "0"; }

u64 number(const char* name, u64 usual) {
  std::string value = text(name);
  if (value.empty()) return usual;
  if (value.find_first_not_of("0123456789") != value.npos) {
    trap("%s is %s, which is not a whole number", name, value.c_str());
  }
  return strtoul(value.c_str(), nullptr, 10);
}

Model model() {
  u64 sm = number("EMULATOR_SM", 89);
  for (Model known : MODELS) {
    if (known.sm == sm) return known;
  }
  trap("EMULATOR_SM is %lu. Use 75, 80, 86, 89, 90 or 120", sm);
}

Order order() {
  std::string value = text("EMULATOR_ORDER");
  if (value == "forward") return Order::Forward;
  if (value == "reverse") return Order::Reverse;
  if (value == "both" || value.empty()) return Order::Both;
  trap("EMULATOR_ORDER is %s. Use forward, reverse or both", value.c_str());
}

Settings read_settings() {
  Model gpu = model();
  Settings read;
  read.sm = gpu.sm;
  read.multiprocessors = gpu.multiprocessors;
  read.shared_limit = gpu.shared_kib << 10;
  read.version = number("EMULATOR_VERSION", 13000);
  read.capacity = number("EMULATOR_MIB", 24 << 10) << 20;
  read.order = order();
  read.dry = flag("EMULATOR_DRY") || !text("EMULATOR_NVRTC").empty();
  read.count = flag("EMULATOR_COUNT");
  read.no_graphs = flag("EMULATOR_NO_GRAPHS");
  read.dump = text("EMULATOR_DUMP");
  read.report = text("EMULATOR_REPORT");
  read.plant = text("EMULATOR_PLANT");
  return read;
}

int attribute(Attribute which) {
  const Settings& gpu = settings();
  switch (which) {
    case MAX_THREADS_PER_BLOCK:
    case MAX_BLOCK_DIM_X:
    case MAX_BLOCK_DIM_Y: return 1024;
    case MAX_BLOCK_DIM_Z: return 64;
    case MAX_GRID_DIM_X: return 0x7fffffff;
    case MAX_GRID_DIM_Y:
    case MAX_GRID_DIM_Z: return 65535;
    case MAX_SHARED_MEMORY_PER_BLOCK: return 48 << 10;
    case WARP_SIZE: return 32;
    case MULTIPROCESSOR_COUNT: return gpu.multiprocessors;
    case COMPUTE_CAPABILITY_MAJOR: return gpu.sm / 10;
    case COMPUTE_CAPABILITY_MINOR: return gpu.sm % 10;
    // From sm_80 on, the driver keeps 1 KiB for each block.
    case MAX_SHARED_MEMORY_PER_MULTIPROCESSOR: return gpu.shared_limit + (gpu.sm >= 80) * 1024;
    case MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: return gpu.shared_limit;
    case MEMORY_POOLS_SUPPORTED: return 1;
  }
  return -1;
}

void at_exit() {
  LOCKED;
  write_report();
  check_planted();
}

template <class T>
Result set_output(T* out, T value) {
  *out = value;
  return SUCCESS;
}

// There is one context, so its handle only has to differ from null.
void* const CONTEXT = &driver_lock;

}  // namespace

const Settings& settings() {
  static const Settings& read = *new Settings(read_settings());
  return read;
}

EXPORT Result cuInit(unsigned) {
  LOCKED;
  static bool started = false;
  if (started) return SUCCESS;
  started = true;
  counting = settings().count;
  install_fault_handler();
  atexit(at_exit);
  return SUCCESS;
}

EXPORT Result cuGetErrorName(Result error, const char** out) {
  switch (error) {
    case SUCCESS: return set_output(out, "CUDA_SUCCESS");
    case INVALID_VALUE: return set_output(out, "CUDA_ERROR_INVALID_VALUE");
    case OUT_OF_MEMORY: return set_output(out, "CUDA_ERROR_OUT_OF_MEMORY");
    case NOT_SUPPORTED: return set_output(out, "CUDA_ERROR_NOT_SUPPORTED");
  }
  return INVALID_VALUE;
}

EXPORT Result cuGetErrorString(Result error, const char** out) {
  return cuGetErrorName(error, out);
}

EXPORT Result cuDeviceGetName(char* out, int bytes, int) {
  snprintf(out, bytes, "Emulator");
  return SUCCESS;
}

EXPORT Result cuDeviceGetAttribute(int* out, Attribute which, int) {
  return attribute(which) < 0 ? INVALID_VALUE : set_output(out, attribute(which));
}

EXPORT Result cuDriverGetVersion(int* out) { return set_output(out, int(settings().version)); }
EXPORT Result cuDeviceGetCount(int* out) { return set_output(out, 1); }
EXPORT Result cuDeviceGet(int* out, int index) { return index ? INVALID_VALUE : set_output(out, 0); }
EXPORT Result cuDeviceGetPCIBusId(char*, int, int) { return NOT_SUPPORTED; }
EXPORT Result cuDeviceTotalMem_v2(u64* out, int) { return set_output(out, settings().capacity); }
EXPORT Result cuDeviceGetDefaultMemPool(void** out, int) { return set_output(out, CONTEXT); }
EXPORT Result cuDevicePrimaryCtxRetain(void** out, int) { return set_output(out, CONTEXT); }
EXPORT Result cuDevicePrimaryCtxRelease_v2(int) { return SUCCESS; }
EXPORT Result cuCtxGetCurrent(void** out) { return set_output(out, CONTEXT); }
EXPORT Result cuCtxSetCurrent(void*) { return SUCCESS; }

}  // namespace emu
