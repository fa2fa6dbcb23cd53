// Stopping with a message, for a failed check or for a fault in a kernel's own code.

#include <signal.h>
#include <ucontext.h>

#include <cstdarg>

#include "emulator.h"

namespace emu {
namespace {

constexpr int FAULTS[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE};
struct sigaction earlier_handlers[NSIG];

// Where the fault was, if this trap is for one.
const mcontext_t* fault = nullptr;
thread_local bool runs_kernels = false;

// The faulting instruction, and then the top of the fiber's stack, where the return address into
// the kernel is if the trap came from the driver's code.
std::vector<u64> code_addresses() {
  std::vector<u64> addresses;
  if (fault) addresses.push_back(fault->gregs[REG_RIP]);
  u64 top = fault ? fault->gregs[REG_RSP] : u64(__builtin_frame_address(0));
  u64 end = std::min(fiber_stack_end(top), top + 2 * PAGE);
  for (u64 at = top; at < end; at += 8) addresses.push_back(*(u64*)at - 1);
  return addresses;
}

std::string place() {
  if (!running.launch) return "";
  std::string text = "kernel " + running.launch->kernel->name;
  if (running.in_block) {
    Dim block = emu_block.index;
    text += format(", block (%u, %u, %u)", block.x, block.y, block.z);
  }
  if (running.in_block && emu_thread) {
    Dim thread = emu_thread->index;
    text += format(", thread (%u, %u, %u)", thread.x, thread.y, thread.z);
  }
  return text + ": ";
}

void print_source() {
  if (!running.launch || running.launch->kernel->stem.empty()) return;
  const Kernel& kernel = *running.launch->kernel;
  u32 line = 0;
  if (running.in_block && emu_thread) {
    bool on_fiber = fault || fiber_stack_end(u64(__builtin_frame_address(0)));
    line = on_fiber ? source_line(kernel, code_addresses()) : emu_thread->site >> 8;
  }
  std::string suffix = line ? format(":%u", line) : "";
  fprintf(stderr, "  in %s.cu%s\n", kernel.stem.c_str(), suffix.c_str());
}

void on_fault(int signal, siginfo_t* info, void* context) {
  if (!runs_kernels || !running.in_block) {
    // Not ours: the instruction runs again, and faults into the program's own handler.
    sigaction(signal, &earlier_handlers[signal], nullptr);
    if (info->si_code <= 0) raise(signal);
    return;
  }
  u64 address = u64(info->si_addr);
  if (signal == SIGSEGV && save_before_write(address)) return;

  fault = &static_cast<ucontext_t*>(context)->uc_mcontext;
  // Kernels are compiled to execute an illegal instruction before any misaligned access.
  if (signal == SIGILL) trap("misaligned access: a pointer is not aligned for its type");
  if (signal == SIGFPE) trap("integer division by zero");
  const char* access = fault->gregs[REG_ERR] & 2 ? "write" : "read";
  if (near_shared(address)) trap("%s, by a %s", describe_shared(address).c_str(), access);
  if (fiber_stack_end(address)) trap("the thread's stack is full, or a local array was overrun");
  trap("%s, by a %s", describe_global(address).c_str(), access);
}

}  // namespace

void trap(const char* pattern, ...) {
  char what[1024];
  va_list values;
  va_start(values, pattern);
  vsnprintf(what, sizeof what, pattern, values);
  va_end(values);
  fprintf(stderr, "emulator: %s%s\n", place().c_str(), what);
  print_source();
  abort();
}

EXPORT void emu_trap(const char* what) { trap("%s", what); }

void install_fault_handler() {
  struct sigaction action = {};
  action.sa_sigaction = on_fault;
  action.sa_flags = SA_SIGINFO | SA_ONSTACK;
  for (int signal : FAULTS) sigaction(signal, &action, &earlier_handlers[signal]);
}

// A fiber whose stack is full cannot run the handler, and Rust's signal stacks are too small for
// it.
void use_signal_stack() {
  if (runs_kernels) return;
  runs_kernels = true;
  stack_t stack = {};
  stack.ss_size = 256 << 10;
  stack.ss_sp = malloc(stack.ss_size);
  sigaltstack(&stack, nullptr);
}

}  // namespace emu
