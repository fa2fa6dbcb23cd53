// The parts of the harness that do not depend on the completion's types. It follows harness.hpp.
#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <stdexcept>
#include <string>
#include <vector>

namespace temper {
namespace {
std::string written;

void tell(std::string line) {
    std::replace(line.begin(), line.end(), '\n', ' ');
    std::fprintf(stdout, "\n\x1e%s\n", line.c_str());
    std::fflush(stdout);
}

std::string describe_exception() {
    try {
        throw;
    } catch (const std::exception& error) {
        return error.what();
    } catch (...) {
        return "an exception";
    }
}

// Reads JSON that is known to be valid.
class Reader {
public:
    explicit Reader(const char* text) : at(text) {}

    Node value() {
        at += std::strspn(at, " \t\r\n,:");
        if (*at == '[' || *at == '{') {
            Node::Kind kind = *at++ == '[' ? Node::list : Node::map;
            auto& items = lists.emplace_back();
            while (at += std::strspn(at, " \t\r\n"), *at != ']' && *at != '}') items.push_back(value());
            at++;
            return {kind, "", items.data(), items.size()};
        }
        auto& text = texts.emplace_back();
        if (*at != '"') {
            text.assign(at, std::strcspn(at, " \t\r\n,]}"));
            at += text.size();
            return {text == "null" ? Node::null : Node::word, text.c_str(), nullptr, text.size()};
        }
        for (at++; *at != '"'; at++) {
            if (*at != '\\') {
                text += *at;
            } else if (*++at == 'u') {
                append_code_point(text);
            } else {
                const char* escapes = "b\bf\fn\nr\rt\t";
                const char* found = std::strchr(escapes, *at);
                text += found ? found[1] : *at;
            }
        }
        at++;
        return {Node::text, text.c_str(), nullptr, text.size()};
    }

private:
    unsigned long unit() {
        at += 4;
        return std::stoul(std::string(at - 3, 4), nullptr, 16);
    }

    void append_code_point(std::string& text) {
        unsigned long point = unit();
        if (point >> 10 == 0x36) {
            at += 2;
            point = 0x10000 + ((point & 0x3FF) << 10) + (unit() & 0x3FF);
        }
        int following = (point >= 0x80) + (point >= 0x800) + (point >= 0x10000);
        text += char((following ? 0xFF80 >> following : 0) | point >> 6 * following);
        while (following--) text += char(0x80 | (point >> 6 * following & 0x3F));
    }

    const char* at;
    std::deque<std::vector<Node>> lists;
    std::deque<std::string> texts;
};
}  // namespace

void calls(void (*call)(const Node&)) {
    std::string input;
    for (char buffer[1 << 14]; auto size = std::fread(buffer, 1, sizeof buffer, stdin);) {
        input.append(buffer, size);
    }
    Reader reader(input.c_str());
    Node cases = reader.value();
    for (unsigned long index = 0; index < cases.size; index++) {
        try {
            written = "value ";
            call(cases.items[index]);
            tell(written);
        } catch (...) {
            tell("raised " + describe_exception());
        }
    }
    std::_Exit(0);
}

void test(unsigned long long (*tests)()) {
    try {
        auto secret = tests();
        tell(secret ? "passed " + std::to_string(secret) : "failed the tests returned an error");
    } catch (...) {
        tell("raised " + describe_exception());
    }
    std::_Exit(0);
}

void expect(bool holds, const char* wanted) {
    if (!holds) throw std::invalid_argument(std::string("the function asks for ") + wanted);
}

__int128 read_integer(const Node& node) {
    expect(node.kind != Node::list && node.kind != Node::map, "an integer");
    const char* digits = node.bytes + (*node.bytes == '-');
    expect(*digits && !digits[std::strspn(digits, "0123456789")] && node.size < 39, "an integer");
    __int128 number = 0;
    for (; *digits; digits++) number = number * 10 + (*digits - '0');
    return *node.bytes == '-' ? -number : number;
}

long double read_float(const Node& node) {
    expect(node.kind == Node::word, "a number");
    return std::strtold(node.bytes, nullptr);
}

void write(const char* json) { written += json; }

void write_text(const char* bytes, unsigned long size) {
    written += '"';
    for (const char* end = bytes + size; bytes != end; bytes++) {
        char escaped[8];
        std::snprintf(escaped, sizeof escaped, "\\u%04x", *bytes & 0xFF);
        if ((*bytes & 0xFF) < ' ' || *bytes == '"' || *bytes == '\\') written += escaped;
        else written += *bytes;
    }
    written += '"';
}

void write_integer(__int128 number) {
    if (number <= -10 || number >= 10) write_integer(number / 10);
    else if (number < 0) written += '-';
    written += char('0' + std::abs(int(number % 10)));
}

void write_float(double number) {
    char digits[32];
    std::snprintf(digits, sizeof digits, "%#.17g", number);
    written += std::isnan(number) ? "NaN" : !std::isinf(number) ? digits : number < 0 ? "-Infinity" : "Infinity";
}
}  // namespace temper

// With this defined here, a completion cannot define one that returns.
extern "C" [[noreturn]] void __assert_fail(const char* claim, const char* file, unsigned line, const char*) noexcept {
    if (std::strstr(file, "tests.cpp")) {
        temper::tell("failed at line " + std::to_string(line) + ": " + claim);
        std::_Exit(0);
    }
    std::fprintf(stderr, "%s:%u: error: assertion `%s` failed\n", file, line, claim);
    std::abort();
}
