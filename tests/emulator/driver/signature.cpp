// Reads a kernel's parameters from its source. A type would not tell which are `__restrict__`, and
// a dry run compiles nothing.

#include "emulator.h"
#include "text.h"

namespace emu {
namespace {

Parameter read_parameter(Text declaration) {
  size_t name = declaration.size();
  while (name > 0 && is_word(declaration[name - 1])) name--;
  Text type = declaration.substr(0, name);
  size_t star = type.rfind('*');
  Parameter parameter;
  parameter.type = type;
  parameter.name = declaration.substr(name);
  parameter.pointer = star != NOWHERE;
  parameter.writable = parameter.pointer && find_word(type.substr(0, star), "const") == NOWHERE;
  parameter.restricted = contains(type, "__restrict__");
  return parameter;
}

}  // namespace

void read_signature(Kernel& kernel) {
  Text source = kernel.source;
  // A real NVRTC's PTX.
  if (contains(source, ".entry " + kernel.name)) return;

  size_t name = find_word(source, kernel.name, source.find("__global__"));
  if (name == NOWHERE) trap("the module has no kernel called %s", kernel.name.c_str());
  size_t start = source.rfind("__global__", name);
  Text attributes = source.substr(start, name - start);
  if (size_t bounds = attributes.find("__launch_bounds__"); bounds != NOWHERE) {
    kernel.most_threads = atoi(attributes.data() + attributes.find('(', bounds) + 1);
  }
  size_t open = source.find('(', name) + 1;
  for (Text declaration : split(source.substr(open, find_outer(source, ')', open) - open), ',')) {
    if (!declaration.empty()) kernel.parameters.push_back(read_parameter(declaration));
  }
}

}  // namespace emu
