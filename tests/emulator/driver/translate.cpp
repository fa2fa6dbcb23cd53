// Turns CUDA C++ into C++ for g++ and device/prelude.h. Every line keeps its number, so that
// messages can point into the generated source.

#include <algorithm>

#include "emulator.h"
#include "text.h"

namespace emu {
namespace {

// The macro that each instruction needs, and how the source spelt the instruction.
using Instructions = std::map<std::string, std::string>;

bool is_any(Text word, std::initializer_list<Text> words) {
  return std::find(words.begin(), words.end(), word) != words.end();
}

std::string macro_name(Text opcode) {
  std::vector<Text> parts = split(opcode, '.');
  bool moves = is_any(parts[0], {"ld", "st", "mov"});
  std::string name = "ptx";
  for (Text part : parts) {
    if (starts_with(part, "L1::") || starts_with(part, "L2::")) continue;
    if (part == "shared::cta") part = "shared";
    if (is_any(part, {"sync", "aligned", "volatile", "weak", "relaxed", "acquire", "release",
                      "acq_rel", "sc", "cta", "gpu", "gl", "sys"})) {
      continue;
    }
    if (moves && is_any(part, {"ca", "cg", "cs", "cv", "lu", "nc", "wb", "wt"})) continue;
    if (parts[0] == "atom" && part == "global") continue;
    if (moves && is_any(part, {"u32", "s32", "f32"})) part = "b32";
    if (moves && is_any(part, {"u16", "s16"})) part = "b16";
    name += '_';
    for (char letter : part) name += is_word(letter) ? letter : '_';
  }
  return name;
}

// NVRTC passes inline PTX on unread, so on a GPU this would fail only when the module is loaded.
void check_capability(const Kernel& kernel, Text opcode) {
  bool ampere =
      contains(opcode, "bf16") || contains(opcode, "m16n8k16") || starts_with(opcode, "cp.async");
  if (ampere && settings().sm < 80) {
    trap("kernel %s: %s needs sm_80", kernel.name.c_str(), std::string(opcode).c_str());
  }
}

// PTX operands as macro arguments. `values` are the C++ expressions that `%0` and on stand for.
std::string arguments(Text operands, const std::vector<Text>& values) {
  std::string out;
  for (size_t at = 0; at < operands.size();) {
    size_t end = at + 1;
    while (end < operands.size() && is_word(operands[end])) end++;
    Text token = operands.substr(at, end - at);
    if (token[0] == '%' && token.size() > 1 && isdigit(token[1])) {
      size_t index = atoi(std::string(token.substr(1)).c_str());
      out += index < values.size() ? values[index] : "no_such_operand";
    } else if (starts_with(token, "0f")) {
      out += "__builtin_bit_cast(float, 0x" + std::string(token.substr(2)) + "u)";
    } else if (is_word(token[0])) {
      out += token;
    } else {
      end = at + 1;
      if (token[0] == '[') {
        out += "((emu::u64)";
      } else if (token[0] == ']') {
        out += ')';
      } else if (!strchr("{}%", token[0])) {
        out += token[0];
      }
    }
    at = end;
  }
  return out;
}

// The text of adjacent string literals, with escaped line ends and tabs as spaces.
std::string unquote(Text literals) {
  std::string text;
  bool quoted = false;
  for (size_t at = 0; at < literals.size(); at++) {
    if (literals[at] == '"') {
      quoted = !quoted;
    } else if (quoted && literals[at] == '\\') {
      text += ' ';
      at++;
    } else if (quoted) {
      text += literals[at];
    }
  }
  return text;
}

// `body` is what stands in an `asm` statement's parentheses.
std::string translate_asm(const Kernel& kernel, Text body, Instructions& used) {
  std::vector<Text> sections = split(body, ':'), values;
  for (size_t section = 1; section < std::min<size_t>(sections.size(), 3); section++) {
    for (Text operand : split(sections[section], ',')) {
      if (!operand.empty()) values.push_back(operand.substr(operand.find('(')));
    }
  }
  std::string ptx = unquote(sections[0]), out;
  for (Text statement : split(ptx, ';')) {
    statement.remove_prefix(std::min(statement.find_first_not_of("{} "), statement.size()));
    if (statement.empty()) continue;
    Text opcode = statement.substr(0, statement.find(' '));
    Text operands = trim(statement.substr(opcode.size()));
    if (opcode == ".reg") {
      Text type = operands.substr(0, operands.find(' '));
      out += type == ".f32" ? "float" : ends_with(type, "64") ? "emu::u64" : "emu::u32";
      out += arguments(operands.substr(type.size()), values) + ";";
      continue;
    }
    check_capability(kernel, opcode);
    std::string name = macro_name(opcode);
    used.emplace(name, opcode);
    out += "{" + name + "(" + arguments(operands, values) + ");}";
  }
  return "{" + out + "}" + std::string(std::count(body.begin(), body.end(), '\n'), '\n');
}

// Replaces each span that starts with the word. `edit` gets the source from there on, and gives the
// span's length and its replacement. A length of 0 leaves it.
using Edit = std::pair<size_t, std::string>;
std::string rewrite(Text source, Text word, const std::function<Edit(Text)>& edit) {
  std::string out;
  size_t done = 0;
  for (size_t at = find_word(source, word); at != NOWHERE;) {
    auto [length, replacement] = edit(source.substr(at));
    if (length > 0) {
      out.append(source.substr(done, at - done)).append(replacement);
      done = at + length;
    }
    at = find_word(source, word, std::max(done, at + 1));
  }
  return out.append(source.substr(done));
}

// CubeCL wraps each `asm` that has a result in a lambda, and thousands of those are slow to compile
// and to call. A statement expression does the same.
void inline_lambdas(std::string& source) {
  constexpr Text RETURN = "return result;";
  for (size_t at = source.find("[&]"); at != NOWHERE; at = source.find("[&]", at + 1)) {
    size_t close = source.find("}()", at);
    if (close == NOWHERE) return;
    Text body = Text(source).substr(at + 3, close - at - 3);
    size_t result = body.find("return");
    if (contains(body, "[&]") || result == NOWHERE || trim(body.substr(result)) != RETURN) continue;
    source.replace(at, 3, "(  ").replace(at + 3 + result, 6, 6, ' ').replace(close, 3, "}) ");
  }
}

// CubeCL reinterprets a value through a reference, which on the host would need it to be aligned.
Edit translate_reinterpret(Text rest) {
  constexpr Text START = "reinterpret_cast<const ";
  size_t open = rest.find('(');
  if (!starts_with(rest, START) || !ends_with(rest.substr(0, open), "&>")) return {0, ""};
  Text type = rest.substr(START.size(), open - 2 - START.size());
  return {open + 1, "__builtin_bit_cast(" + std::string(type) + ", "};
}

// `extern __shared__ __align__(16) char name[];`
Edit translate_shared(Text rest) {
  if (!starts_with(rest, "extern __shared__")) return {0, ""};
  size_t end = rest.find('['), name = rest.find_last_of(' ', end) + 1;
  size_t type = rest.find_last_of(')', end);
  type = type == NOWHERE ? strlen("extern __shared__") : type + 1;
  std::string pointer = std::string(rest.substr(type, name - type)) + "*";
  return {rest.find(';'), pointer + " const " + std::string(rest.substr(name, end - name)) +
                              " = (" + pointer + ")emu_block.shared"};
}

std::string entry_point(const Kernel& kernel) {
  std::string call, sizes;
  for (size_t index = 0; index < kernel.parameters.size(); index++) {
    const char* type = kernel.parameters[index].type.c_str();
    call += format("%s*(%s*)arguments[%zu]", index ? ", " : "", type, index);
    sizes += format("sizeof(%s), ", type);
  }
  return "\n#pragma GCC visibility push(default)\n"
         "extern \"C\" void emu_entry(void** arguments) { " +
         kernel.name + "(" + call +
         "); }\n"
         "extern \"C\" const unsigned emu_parameter_bytes[] = {" +
         sizes + "0};\n";
}

}  // namespace

std::string translate(const Kernel& kernel) {
  Instructions used;
  std::string source = rewrite(kernel.source, "asm", [&](Text rest) -> Edit {
    size_t open = rest.find('(');
    if (open == NOWHERE || !is_any(trim(rest.substr(3, open - 3)), {"", "volatile"}))
      return {0, ""};
    size_t close = find_outer(rest, ')', open + 1);
    return {rest.find(';', close) + 1,
            translate_asm(kernel, rest.substr(open + 1, close - open - 1), used)};
  });
  inline_lambdas(source);
  source = rewrite(source, "reinterpret_cast", translate_reinterpret);
  source = rewrite(source, "extern", translate_shared);
  source = rewrite(source, "#include", [](Text rest) -> Edit { return {rest.find('\n'), ""}; });

  std::string checks;
  for (const auto& [name, opcode] : used) {
    checks += "#ifndef " + name + "\n#error unknown PTX instruction " + opcode + ". Define " +
              name + " in tests/emulator/device/ptx.h\n#endif\n";
  }
  return checks + "#line 1 EMU_SOURCE\n" + source + entry_point(kernel);
}

}  // namespace emu
