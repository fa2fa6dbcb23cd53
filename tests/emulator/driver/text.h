// Just enough of C++'s syntax to take generated source apart.
#pragma once

#include <cctype>
#include <string>
#include <string_view>
#include <vector>

namespace emu {

using Text = std::string_view;
constexpr size_t NOWHERE = Text::npos;
constexpr const char* SPACES = " \t\r\n";

inline bool is_word(char letter) { return isalnum((unsigned char)letter) || letter == '_'; }
inline bool starts_with(Text text, Text start) { return text.substr(0, start.size()) == start; }
inline bool contains(Text text, Text part) { return text.find(part) != NOWHERE; }

inline bool ends_with(Text text, Text end) {
  return text.size() >= end.size() && text.substr(text.size() - end.size()) == end;
}

inline Text trim(Text text) {
  size_t first = text.find_first_not_of(SPACES);
  return first == NOWHERE ? "" : text.substr(first, text.find_last_not_of(SPACES) + 1 - first);
}

inline size_t find_word(Text text, Text word, size_t from = 0) {
  for (size_t at = text.find(word, from); at != NOWHERE; at = text.find(word, at + 1)) {
    size_t end = at + word.size();
    if ((at == 0 || !is_word(text[at - 1])) && (end == text.size() || !is_word(text[end]))) {
      return at;
    }
  }
  return NOWHERE;
}

// The first `wanted` that is outside strings, and outside parentheses opened since `from`.
inline size_t find_outer(Text text, char wanted, size_t from = 0) {
  int depth = 0;
  bool quoted = false;
  for (size_t at = from; at < text.size(); at++) {
    char letter = text[at];
    if (!quoted && depth == 0 && letter == wanted) return at;
    if (letter == '"') quoted = !quoted;
    if (quoted && letter == '\\') at++;
    if (!quoted) depth += (letter == '(') - (letter == ')');
  }
  return NOWHERE;
}

// The parts are trimmed, and may be empty.
inline std::vector<Text> split(Text text, char separator) {
  std::vector<Text> parts;
  for (;;) {
    size_t end = find_outer(text, separator);
    parts.push_back(trim(text.substr(0, end)));
    if (end == NOWHERE) return parts;
    text.remove_prefix(end + 1);
  }
}

}  // namespace emu
