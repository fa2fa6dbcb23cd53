// EMULATOR_PLANT: puts a bug into a real kernel, so that a test can see it caught.

#include <regex>

#include "emulator.h"

namespace emu {
namespace {

bool planted = false;

}  // namespace

void plant(Kernel& kernel) {
  const std::string& request = settings().plant;
  if (request.empty()) return;
  size_t first = request.find('/'), last = request.rfind('/');
  if (first == last) trap("EMULATOR_PLANT is %s. Use prefix/regex/replacement", request.c_str());
  if (kernel.name.compare(0, first, request, 0, first) != 0) return;
  try {
    std::regex pattern(request.substr(first + 1, last - first - 1));
    std::string edited = std::regex_replace(kernel.source, pattern, request.substr(last + 1));
    planted |= edited != kernel.source;
    kernel.source = edited;
  } catch (const std::regex_error& error) {
    trap("EMULATOR_PLANT has a bad regex: %s", error.what());
  }
}

void check_planted() {
  if (settings().plant.empty() || planted) return;
  trap("EMULATOR_PLANT never matched: %s", settings().plant.c_str());
}

}  // namespace emu
