// The stand-in for NVRTC. Its "PTX" is the source, which the driver compiles when it is loaded.

#include "emulator.h"

namespace emu {

using Program = std::string;

// The oldest that Temper takes, so it suits any EMULATOR_VERSION. emulate.sh names its files so.
EXPORT Result nvrtcVersion(int* major, int* minor) {
  *major = 12;
  *minor = 0;
  return SUCCESS;
}

EXPORT Result nvrtcCreateProgram(Program** out, const char* source, const char*, int,
                                 const char* const*, const char* const*) {
  *out = new Program(source);
  return SUCCESS;
}

EXPORT Result nvrtcCompileProgram(Program*, int, const char* const*) {
  LOCKED;
  report.compiled++;
  return SUCCESS;
}

EXPORT Result nvrtcGetPTXSize(Program* program, u64* bytes) {
  *bytes = program->size() + 1;
  return SUCCESS;
}

EXPORT Result nvrtcGetPTX(Program* program, char* out) {
  memcpy(out, program->c_str(), program->size() + 1);
  return SUCCESS;
}

EXPORT Result nvrtcDestroyProgram(Program** program) {
  delete *program;
  *program = nullptr;
  return SUCCESS;
}

}  // namespace emu
