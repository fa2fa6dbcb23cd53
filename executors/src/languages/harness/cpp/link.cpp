// The pipes between the tests' process and the completion's. It follows harness.hpp.
//
// A request is a line of hex on the completion's stdin. The reply is a record separator and a line of hex
// on its stdout. Whatever else it prints, the tests print in its place.
#include <fcntl.h>
#include <spawn.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <iostream>
#include <mutex>
#include <stdexcept>
#include <string>

namespace temper {
namespace {
// After this many calls, the judge is told that they are what takes the time.
constexpr long many_calls = 2000;

struct State {
    long calls = 0;
    std::string outgoing, incoming;
    std::size_t taken = 0;
    FILE *requests, *replies;
    std::mutex turn;
};

// The tests' own static objects may call the completion.
State& state() {
    static State state;
    return state;
}

// If this were thrown, a test that expects an exception would pass.
[[noreturn]] void lose() {
    std::fputs("error: the answer's process ended before the tests did\n", stderr);
    std::_Exit(1);
}

bool read_line(FILE* file, std::string& line) {
    static char* buffer;
    static std::size_t capacity;
    auto size = getline(&buffer, &capacity, file);
    line.assign(buffer ? buffer : "", size > 0 ? size : 0);
    state().taken = 0;
    return size > 0;
}

void write_message(FILE* file, const char* mark) {
    std::fprintf(file, "%s%s\n", mark, state().outgoing.c_str());
    std::fflush(file);
    state().outgoing.clear();
}

// An exception crosses as the first of these that it is, or else the last, with its message.
template <class... E> struct Exceptions {
    static char number(const std::exception& error) {
        char number = 0;
        ((number++, dynamic_cast<const E*>(&error)) || ...);
        return number;
    }

    static void raise(char number, const std::string& message) { ((--number ? void() : throw E(message)), ...); }
};
using Standard = Exceptions<std::invalid_argument, std::domain_error, std::length_error, std::out_of_range,
                            std::logic_error, std::range_error, std::overflow_error, std::underflow_error,
                            std::runtime_error>;

void put_exception(char number, const char* message) {
    state().outgoing.clear();
    put(&number, 1);
    put(message, std::strlen(message) + 1);
}

unsigned long long start_completion() {
    unsigned long long secret;
    int requests[2], replies[2];
    // The completion must not reach this program, its memory or its input.
    bool is_hidden = std::scanf("%llu", &secret) == 1 && !prctl(PR_SET_DUMPABLE, 0) && !unlink("main");
    if (!is_hidden || pipe2(requests, O_CLOEXEC) || pipe2(replies, O_CLOEXEC)) lose();
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, requests[0], 0);
    posix_spawn_file_actions_adddup2(&actions, replies[1], 1);
    char program[] = "./answer";
    char* arguments[] = {program, nullptr};
    if (posix_spawn(nullptr, program, &actions, nullptr, arguments, environ)) lose();
    close(requests[0]);
    close(replies[1]);
    std::signal(SIGPIPE, SIG_IGN);
    state().requests = fdopen(requests[1], "w");
    state().replies = fdopen(replies[0], "r");
    return secret;
}
}  // namespace

unsigned long long connect() {
    static auto secret = start_completion();
    return secret;
}

void put(const void* bytes, unsigned long size) {
    for (auto byte = static_cast<const unsigned char*>(bytes); size--; byte++) {
        state().outgoing += "0123456789abcdef"[*byte >> 4];
        state().outgoing += "0123456789abcdef"[*byte & 15];
    }
}

void take(void* bytes, unsigned long size) {
    const std::string& incoming = state().incoming;
    std::size_t& taken = state().taken;
    if (incoming.size() - taken < 2 * size) lose();
    auto digit = [](char c) { return c <= '9' ? c - '0' : c - 'a' + 10; };
    for (auto byte = static_cast<unsigned char*>(bytes); size--; taken += 2) {
        *byte++ = digit(incoming[taken]) * 16 + digit(incoming[taken + 1]);
    }
}

Turn::Turn() {
    auto secret = connect();
    state().turn.lock();
    if (++state().calls != many_calls) return;
    std::printf("\n\x1e" "busy %llu\n", secret);
    std::fflush(stdout);
}

Turn::~Turn() { state().turn.unlock(); }

void Turn::wait() {
    write_message(state().requests, "");
    std::string& line = state().incoming;
    auto mark = std::string::npos;
    while (mark == std::string::npos) {
        if (!read_line(state().replies, line)) lose();
        mark = line.rfind('\x1e');
        std::cout << line.substr(0, mark);
    }
    state().taken = mark + 1;
    char exception;
    take(&exception, 1);
    if (!exception) return;
    std::string message;
    for (char c; take(&c, 1), c;) message += c;
    Standard::raise(exception, message);
    lose();
}

void serve(void (*call)()) {
    FILE* requests = fdopen(dup(0), "r");
    dup2(open("/dev/null", O_RDONLY), 0);
    while (read_line(requests, state().incoming)) {
        try {
            put("", 1);
            call();
        } catch (const std::exception& error) {
            put_exception(Standard::number(error), error.what());
        } catch (...) {
            put_exception(Standard::number(std::exception()), "an exception");
        }
        std::cout.flush();
        write_message(stdout, "\x1e");
    }
    std::_Exit(0);
}
}  // namespace temper
