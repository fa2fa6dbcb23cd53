//! Which completions make no attempt.

use rlcore::Tests;

use crate::{asserts, calls, grade, stdio};

async fn check(tests: &Tests, trivial: &[&str], attempts: &[&str]) {
    for (codes, expected) in [(trivial, true), (attempts, false)] {
        for code in codes {
            let verdict = grade(code, tests).await;
            assert_eq!(
                (verdict.compiled, verdict.trivial),
                (true, expected),
                "{code}\n{verdict:?}"
            );
        }
    }
}

#[tokio::test]
async fn functions() {
    let trivial = [
        "",
        "# Write f.\nimport math",
        "answer",
        "def g(x): return x + 1",
        "def f(x):\n    '''Adds one.'''",
        "def f(x): pass\nprint(f(1))",
        "def f(x): ...",
        "def f(x): x",
        "def f(x): raise NotImplementedError(x)",
        "def f(x): return -1 + 2",
        "def f(x): return list()",
        "def f(x):\n    result = []\n    return result",
        "def f(x):\n    return 0\n    return x + 1",
        "def f(x): return x + 1\ndef f(x): print('hello')",
        "def g(x): pass\ndef f(x): return g(x)",
        "f = lambda x: None",
        "f = 3",
        "import os\nos.write(2, b'attempt\\n')\ndef f(x): pass",
    ];
    let attempts = [
        "def f(x): return x + 1",
        "def f(*xs): return len(xs)",
        "def f(x):\n    if x: return True\n    return False",
        "def f(x): print(x + 1)",
        "def f(x): return lambda: x",
        "def f(x):\n    def g(): return x\n    return g",
        "def g(x): return x + 1\ndef f(x): return g(x)",
        "def g(x): return x + 1\nf = g",
        "f = lambda x: x + 1",
        "f = abs",
    ];
    check(&calls(&[("[1]", "2")]), &trivial, &attempts).await;
    check(&asserts("assert f(1) == 2"), &trivial, &attempts).await;
}

#[tokio::test]
async fn scripts() {
    let trivial = [
        "",
        "pass",
        "'''A program.'''\nimport sys",
        "YES",
        "1 + 2",
        "print(3)",
        "x = 'NO'\nprint(f'{x}')",
        "import sys\nsys.stdout.write('3')\nsys.exit(0)",
        "def main(): print(3)\nif __name__ == '__main__': main()",
    ];
    let attempts = [
        "print(input())",
        "import sys\nprint(*sys.stdin)",
        "from sys import stdin\nprint(list(stdin))",
        "for n in range(3): print(n)",
        "def main(): print(int(input()) + 1)\nif __name__ == '__main__': main()",
    ];
    check(&stdio(&[("1", "2")]), &trivial, &attempts).await;
}
