//! A stack may take as much as the memory limit allows.

use rlcore::config::Sources;
use rlcore::{Limits, Status, Toolchains};

use crate::{PYTHON, blocks, exec, limits, sandbox, sandbox_with};

#[tokio::test]
async fn a_program_can_raise_its_limit_and_start_a_thread_with_a_large_stack() {
    // The first runs Python as a fork, and the second afresh.
    for sandbox in [sandbox(), sandbox_with("unconfined", &[]).unwrap()] {
        for (_, code) in blocks(include_str!("../../../tests/cases/big-stack/completions.jsonl")) {
            let ran = PYTHON.exec(&*sandbox, &code, b"3\n", &Limits::default()).await.unwrap();
            assert_eq!((ran.status, &*ran.stdout), (Status::Ok, "6\n"), "{code}\n{ran:?}");
        }
    }
}

#[tokio::test]
#[ignore = "needs scripts/toolchains.sh"]
async fn recursion_may_fill_the_memory_limit_and_no_more() {
    let code = "\
#include <cstdio>
int down(int depth) {
    volatile char frame[1024] = {1};
    return depth ? down(depth - 1) + frame[0] : 0;
}
int main() { int depth; scanf(\"%d\", &depth); printf(\"%d\", down(depth)); }";
    let toolchains = Toolchains::new(&Sources::default().resolve().unwrap()).unwrap();
    let cpp = toolchains.executor("cpp").unwrap();
    let limits = limits(|limits| limits.memory_mib = 256);
    for (depth, status) in [("200000", Status::Ok), ("400000", Status::MemoryLimit)] {
        let ran = cpp.exec(toolchains.sandbox(), code, depth.as_bytes(), &limits).await.unwrap();
        assert_eq!(ran.status, status, "{ran:?}");
    }
}

#[tokio::test]
async fn threads_of_the_default_size_fit_in_a_small_limit() {
    let code = "\
import threading
barrier = threading.Barrier(50)
for _ in range(50): threading.Thread(target=barrier.wait).start()";
    let ran = exec(code, &limits(|limits| limits.memory_mib = 64)).await;
    assert_eq!(ran.status, Status::Ok, "{ran:?}");
}
