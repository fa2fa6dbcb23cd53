// Loads kernels: compiles them with g++, keeps what it compiled, and optimises those that run long.

#include <dlfcn.h>
#include <sys/stat.h>
#include <unistd.h>

#include "emulator.h"
#include "text.h"

namespace emu {

using Module = std::string;

namespace {

constexpr int MAX_DYNAMIC_SHARED_SIZE_ATTRIBUTE = 8;

// Without contraction, a kernel gives the same bits whether or not it is optimised.
constexpr const char* COMMON_FLAGS =
    "-std=gnu++17 -march=x86-64-v3 -w -fpermissive -fmax-errors=5 -pipe -shared -fPIC -fno-plt "
    "-fvisibility=hidden -nostdlib -fno-exceptions -fno-asynchronous-unwind-tables "
    "-fno-stack-protector -fcf-protection=none -fno-strict-aliasing -fwrapv -ffp-contract=off "
    "-fno-math-errno -fsanitize=alignment -fsanitize-undefined-trap-on-error ";
constexpr const char* QUICK_FLAGS = "-O0";
constexpr const char* OPTIMISED_FLAGS = "-O1";
// The thread sanitizer calls a function for every load and store, and counting.cpp defines those.
// Optimising would split and drop accesses that a GPU makes whole.
constexpr const char* COUNTING_FLAGS =
    "-O0 -fsanitize=thread --param tsan-instrument-func-entry-exit=0";

// FNV-1a.
std::string hash(Text text) {
  u64 state = 0xcbf29ce484222325;
  for (unsigned char byte : text) state = (state ^ byte) * 0x100000001b3;
  return format("%016lx", state);
}

// File names have at most 255 bytes, and cubek's kernel names come close.
std::string file_stem(const Kernel& kernel, Text contents) {
  return kernel.name.substr(0, 160) + "-" + hash(contents);
}

std::string quoted(Text word) {
  std::string out = "'";
  for (char letter : word) out += letter == '\'' ? "'\\''" : std::string(1, letter);
  return out + "'";
}

// Where emulate.sh built this library.
const std::string& build_folder() {
  static const std::string& folder = *new std::string([] {
    Dl_info library;
    dladdr((void*)&emu_trap, &library);
    char* real = realpath(library.dli_fname, nullptr);
    std::string path = real;
    free(real);
    return path.substr(0, path.rfind("/lib/"));
  }());
  return folder;
}

const char* flags(bool optimised) {
  return counting ? COUNTING_FLAGS : optimised ? OPTIMISED_FLAGS : QUICK_FLAGS;
}

std::string library_path(const Kernel& kernel, bool optimised) {
  return kernel.stem + "-" + hash(std::string(COMMON_FLAGS) + flags(optimised)) + ".so";
}

bool exists(const std::string& path) { return access(path.c_str(), F_OK) == 0; }

bool compile(const Kernel& kernel, const std::string& extra_flags, const std::string& output) {
  std::string command = "g++ " + (COMMON_FLAGS + extra_flags) + " -include " +
                        quoted(build_folder() + "/device/prelude.h") +
                        " -DEMU_SOURCE=" + quoted('"' + kernel.stem + ".cu\"") + " " +
                        quoted(kernel.stem + ".cpp") + " -o " + quoted(output) + " " +
                        quoted(build_folder() + "/lib/libcuda.so") + " -lm -lc -lgcc >&2";
  return system(command.c_str()) == 0;
}

void load(Kernel& kernel, bool optimised) {
  std::string path = library_path(kernel, optimised);
  if (!exists(path)) {
    std::string partial = format("%s.%d", path.c_str(), getpid());
    if (!compile(kernel, flags(optimised), partial) || rename(partial.c_str(), path.c_str()) != 0) {
      trap("kernel %s does not compile. Its source is %s.cu", kernel.name.c_str(),
           kernel.stem.c_str());
    }
  }
  void* library = dlopen(path.c_str(), RTLD_NOW);
  if (!library) trap("kernel %s does not load: %s", kernel.name.c_str(), dlerror());
  kernel.entry = (void (*)(void**))dlsym(library, "emu_entry");
  kernel.parameter_bytes = (const u32*)dlsym(library, "emu_parameter_bytes");
  kernel.optimised = optimised;
}

void prepare(Kernel& kernel) {
  std::string translated = translate(kernel);
  // emulate.sh links `kernels` to a folder that is named for the headers and the compiler.
  char* folder = realpath((build_folder() + "/kernels").c_str(), nullptr);
  if (!folder) trap("%s/kernels is missing. Delete the folder above it", build_folder().c_str());
  kernel.stem = folder + ("/" + file_stem(kernel, translated));
  free(folder);
  if (!exists(kernel.stem + ".cpp")) {
    write_file(kernel.stem + ".cu", kernel.source);
    write_file(kernel.stem + ".cpp", translated);
  }
  load(kernel, exists(library_path(kernel, true)));
}

void dump(const Kernel& kernel) {
  const std::string& folder = settings().dump;
  if (folder.empty()) return;
  for (size_t end = 0; end != NOWHERE;) {
    end = folder.find('/', end + 1);
    mkdir(folder.substr(0, end).c_str(), 0777);
  }
  const char* ending = contains(kernel.source, ".entry " + kernel.name) ? ".ptx" : ".cu";
  write_file(folder + "/" + file_stem(kernel, kernel.source) + ending, kernel.source);
}

}  // namespace

// Optimises a kernel once it has run for about as long as that takes.
void optimise_if_hot(Kernel& kernel) {
  double compile_seconds = 0.15 + 3e-6 * kernel.source.size();
  if (!kernel.optimised && kernel.seconds_run > compile_seconds) load(kernel, true);
}

// Debug information slows compiling and does not change the code, so only a trap pays for it.
u32 source_line(const Kernel& kernel, const std::vector<u64>& addresses) {
  Dl_info own, other;
  if (!dladdr((void*)kernel.entry, &own)) return 0;
  std::string offsets;
  for (u64 address : addresses) {
    if (dladdr((void*)address, &other) && other.dli_fbase == own.dli_fbase) {
      offsets += format(" %#lx", address - u64(own.dli_fbase));
    }
  }
  std::string library = format("%s.debug.%d", kernel.stem.c_str(), getpid());
  if (offsets.empty() ||
      !compile(kernel, flags(kernel.optimised) + std::string(" -gdwarf-4"), library)) {
    return 0;
  }
  FILE* lines = popen(("addr2line -i -e " + quoted(library) + offsets).c_str(), "r");
  u32 line = 0;
  for (char text[4096]; lines && fgets(text, sizeof text, lines);) {
    const char* ending = strstr(text, ".cu:");
    if (ending && !line) line = atoi(ending + 4);
  }
  if (lines) pclose(lines);
  unlink(library.c_str());
  return line;
}

EXPORT Result cuModuleLoadData(Module** out, const char* text) {
  LOCKED;
  report.modules++;
  *out = new Module(text);
  return SUCCESS;
}

EXPORT Result cuModuleUnload(Module* module) {
  delete module;
  return SUCCESS;
}

EXPORT Result cuModuleGetFunction(Kernel** out, Module* module, const char* name) {
  LOCKED;
  Kernel& kernel = *(*out = new Kernel);
  kernel.name = name;
  kernel.source = *module;
  plant(kernel);
  dump(kernel);
  read_signature(kernel);
  if (!settings().dry) prepare(kernel);
  return SUCCESS;
}

EXPORT Result cuFuncSetAttribute(Kernel* kernel, int attribute, int value) {
  LOCKED;
  if (attribute != MAX_DYNAMIC_SHARED_SIZE_ATTRIBUTE) return NOT_SUPPORTED;
  if (u32(value) > settings().shared_limit) {
    trap("kernel %s: launch limit: it asks for %d bytes of shared memory, and sm_%u has %u",
         kernel->name.c_str(), value, settings().sm, settings().shared_limit);
  }
  kernel->most_shared = value;
  return SUCCESS;
}

}  // namespace emu
