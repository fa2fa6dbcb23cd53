// The counts that EMULATOR_REPORT asks for, as JSON.

#include <unistd.h>

#include <cerrno>
#include <cstdarg>

#include "emulator.h"

namespace emu {

Report& report = immortal<Report>();

std::string format(const char* pattern, ...) {
  va_list values;
  va_start(values, pattern);
  char* made = nullptr;
  if (vasprintf(&made, pattern, values) < 0) abort();
  va_end(values);
  std::string text = made;
  free(made);
  return text;
}

// Atomic, since several processes may write the same file.
void write_file(const std::string& path, const std::string& text) {
  std::string partial = format("%s.%d", path.c_str(), getpid());
  FILE* file = fopen(partial.c_str(), "w");
  bool written = file && fwrite(text.data(), 1, text.size(), file) == text.size();
  if (!written || fclose(file) != 0 || rename(partial.c_str(), path.c_str()) != 0) {
    trap("cannot write %s: %s", path.c_str(), strerror(errno));
  }
}

#define FIELD(from, name) format("\"" #name "\": %lu", from.name)

void write_report() {
  if (settings().report.empty()) return;
  std::string json = "{\n";
  for (const std::string& field :
       {FIELD(report, launches), FIELD(report, recordings), FIELD(report, replays),
        FIELD(report, reads), FIELD(report, read_bytes), FIELD(report, uploads),
        FIELD(report, upload_bytes), FIELD(report, allocations), FIELD(report, peak_bytes),
        FIELD(report, largest_allocation), FIELD(report, held_bytes), FIELD(report, trims),
        FIELD(report, trimmed_bytes), FIELD(report, compiled), FIELD(report, modules)}) {
    json += "  " + field + ",\n";
  }
  json += "  \"events\": \"" + report.events + "\",\n  \"kernels\": {";
  const char* separator = "\n";
  for (const auto& [name, counts] : report.kernels) {
    json += separator + ("    \"" + name + "\": {") + FIELD(counts, launches);
    for (const std::string& field :
         {FIELD(counts, mma), FIELD(counts, global_read_bytes), FIELD(counts, global_written_bytes),
          FIELD(counts, shared_accesses), FIELD(counts, bank_conflicts)}) {
      json += ", " + field;
    }
    json += "}";
    separator = ",\n";
  }
  write_file(settings().report, json + "\n  }\n}\n");
}

}  // namespace emu
