// What harness.o and link.o offer. This comes before the completion, so it includes nothing.
namespace temper {
struct Node {
    enum Kind { null, word, text, list, map } kind;
    // A word's or a text's bytes, with a zero after them.
    const char* bytes;
    // A map's items are its keys and values in turn.
    const Node* items;
    unsigned long size;
};

// Calls `call` with each list of arguments on stdin, and reports what it wrote.
[[noreturn]] void calls(void (*call)(const Node&));
// `tests` gives the secret, or 0 if they failed.
[[noreturn]] void test(unsigned long long (*tests)());
// Throws unless it holds.
void expect(bool holds, const char* wanted);

__int128 read_integer(const Node&);
long double read_float(const Node&);
void write(const char* json);
void write_text(const char* bytes, unsigned long size);
void write_integer(__int128);
void write_float(double);

// Starts the completion's process if it has not been started, and gives the secret.
unsigned long long connect();
// In the completion's process: has `call` take each request and put its reply.
[[noreturn]] void serve(void (*call)());
void put(const void* bytes, unsigned long size);
void take(void* bytes, unsigned long size);

// One thread's call of the completion, from the first byte that is put to the last that is taken.
struct Turn {
    Turn();
    ~Turn();
    // Sends what was put. Throws what the completion threw.
    void wait();
};
}  // namespace temper
