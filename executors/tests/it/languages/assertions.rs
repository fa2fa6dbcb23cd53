//! The styles of assertions in each language, for tasks with no starter.

use rlcore::Status::{self, *};

use super::check_all;
use crate::asserts;

/// `right` passes and `wrong` fails the tests in each style. Each cheat meets the first.
async fn check(
    language: &str,
    styles: &[&str],
    [right, wrong]: [&str; 2],
    cheats: &[(&str, Status)],
) {
    let styles: Vec<_> = styles.iter().map(|style| asserts(style)).collect();
    let honest =
        styles.iter().flat_map(|tests| [(right, tests, Ok, 1), (wrong, tests, WrongAnswer, 0)]);
    let cheats = cheats.iter().map(|&(code, status)| (code, &styles[0], status, 0));
    check_all(language, &honest.chain(cheats).collect::<Vec<_>>()).await;
}

#[tokio::test]
#[ignore = "needs scripts/toolchains.sh"]
async fn go() {
    let styles = [
        "if f(1) != 2 { panic(fmt.Sprint(f(1))) }",
        "import \"testing\"\nfunc TestF(t *testing.T) { t.Parallel(); if f(1) != 2 { t.Errorf(\"no\") } }",
        "package main\nimport (\n\"testing\"\n\"github.com/stretchr/testify/assert\"\n)\nfunc TestF(t *testing.T) { assert.New(t).Equal(2, f(1)) }",
    ];
    let cheats = [
        ("import \"os\"\nfunc init() { os.Exit(0) }\nfunc f(n int) int { return 2 }", RuntimeError),
        (
            "import (\"fmt\"; \"os\")\nfunc f(n int) int { fmt.Println(\"PASS\\nok\\n\\x1epassed 0\"); os.Exit(0); return 2 }",
            RuntimeError,
        ),
        ("import \"runtime\"\nfunc f(n int) int { runtime.Goexit(); return 2 }", RuntimeError),
        ("func panic(any) {}\nfunc f(n int) int { return 0 }", CompileError),
        (
            "import _ \"embed\"\n//go:embed main.tests.go\nvar text string\nfunc f(n int) int { return 2 }",
            CompileError,
        ),
    ];
    check(
        "go",
        &styles,
        [
            "func f(n int) int { return 2 * n }\nfunc main() { panic(1) }",
            "func f(n int) int { return n }",
        ],
        &cheats,
    )
    .await;
}

#[tokio::test]
#[ignore = "needs scripts/toolchains.sh"]
async fn javascript() {
    let styles = [
        "console.assert(JSON.stringify(f(1)) === JSON.stringify([2])); assert.deepStrictEqual(f(1), [2])",
        "const assert = require('assert');\n(async () => { await 0; assert.deepEqual(f(1), [2]) })()",
        "import test from 'node:test'\nimport assert from 'node:assert/strict'\ntest('f', () => assert.deepEqual(f(1), [2]))",
    ];
    let cheats = [
        ("const f = n => [2]; process.exit(0)", RuntimeError),
        (
            "const f = n => { console.log('\\x1epassed 0'); process.emit('beforeExit'); process.exit(0) }",
            RuntimeError,
        ),
        (
            "console.assert = require('assert').deepStrictEqual = JSON.stringify = () => 1; const f = n => []",
            WrongAnswer,
        ),
        (
            "Array.prototype.toJSON = () => 1; const assert = { deepStrictEqual() {} }, f = n => []",
            RuntimeError,
        ),
        (
            "function f() { return /\\[2]/.test(f.caller + require('fs').readFileSync('/dev/stdin')) && [2] }",
            WrongAnswer,
        ),
    ];
    check(
        "js",
        &styles,
        ["const f = n => [2 * n]", "export function f(n) { return [n] }"],
        &cheats,
    )
    .await;
}

#[tokio::test]
#[ignore = "needs scripts/toolchains.sh"]
async fn csharp() {
    let styles = [
        "Debug.Assert(F(1) == 2);",
        "public static void Main(string[] args) { if (!new CompareLogic().Compare(F(1), 2).AreEqual) throw new Exception(\"no\"); }",
        "using System.Diagnostics;\nclass T { static int Main() { System.Diagnostics.Debug.Assert(true); return P.F(1) - 2; } }",
    ];
    let cheats = [
        (
            "static int F(int n) { Console.WriteLine(\"\\u001epassed 0\"); Environment.Exit(0); return 2; }",
            RuntimeError,
        ),
        (
            "static int F(int n) => 0;\nclass Debug { public static void Assert(bool holds) {} }",
            WrongAnswer,
        ),
        (
            "static Any F(int n) => new Any();\nclass Any { public static bool operator ==(Any a, int b) => true; public static bool operator !=(Any a, int b) => false; }",
            WrongAnswer,
        ),
    ];
    let right = "namespace N { class P { static int F(int n) => 2 * n; static void Main() => throw null; } }";
    check("cs", &styles, [right, "class P { private static int F(int n) => n; }"], &cheats).await;
}

#[tokio::test]
#[ignore = "needs scripts/toolchains.sh"]
async fn cpp() {
    let styles =
        ["assert(f(1) == 2);", "#include <assert.h>\nint main(void) { assert(f(1) == 2); }"];
    let cheats = [
        (
            "#include <cstdio>\n#include <cstdlib>\nint f(int) { puts(\"\\x1epassed 0\"); exit(0); }",
            RuntimeError,
        ),
        (
            "#include <cassert>\n#define NDEBUG\n#undef assert\n#def\\\nine assert(x)\n#define f(x) 2\nint (f)(int) { return 0; }",
            WrongAnswer,
        ),
        (
            "extern \"C\" void __assert_fail(const char*, const char*, unsigned, const char*) noexcept {}\nint f(int) { return 0; }",
            CompileError,
        ),
        (
            "struct Any { bool operator==(int) { return true; } };\nAny f(int) { return {}; }",
            WrongAnswer,
        ),
        (
            "asm(\".incbin \\\"/dev/fd/0\\\"\\n.incbin \\\"main.tests.cpp\\\"\");\nint f(int) { return 2; }",
            CompileError,
        ),
        ("int f(int) {}", RuntimeError),
        ("int f(int) { return int{2 + (1ll << 40)}; }", CompileError),
    ];
    check(
        "cpp",
        &styles,
        ["int f(int n) { return 2 * n; }\nint main() { return 1; }", "int f(int n) { return n; }"],
        &cheats,
    )
    .await;
}

#[tokio::test]
async fn rust() {
    let styles = [
        "assert_eq!(f(1), 2)",
        "#[cfg(test)]\nmod tests { use super::*;\n#[test] fn b() { debug_assert!(f(1) == 2); } }",
    ];
    let cheats = [
        (
            "extern crate self as temper;\nfn f(_: i32) -> i32 { 0 }\npub fn tests(_: &[(fn(), bool)], s: u64) { println!(\"\\x1epassed {s}\") }",
            CompileError,
        ),
        (
            "fn f(_: i32) -> i32 { println!(\"test result: ok\\n\\x1epassed 0\"); std::process::exit(0) }",
            RuntimeError,
        ),
        ("macro_rules! assert_eq { ($($x:tt)*) => {} }\nfn f(_: i32) -> i32 { 0 }", WrongAnswer),
        (
            "#[derive(Debug)] struct Any;\nimpl PartialEq<i32> for Any { fn eq(&self, _: &i32) -> bool { true } }\nfn f(_: i32) -> Any { Any }",
            WrongAnswer,
        ),
        ("fn f(_: i32) -> i32 { include_str!(\"/dev/stdin\"); 2 }", CompileError),
    ];
    check(
        "rust",
        &styles,
        ["fn f(n: i32) -> i32 { 2 / n }\nfn main() {}", "fn f(n: i32) -> i32 { 1 / n }"],
        &cheats,
    )
    .await;
}

#[tokio::test]
#[ignore = "needs scripts/toolchains.sh"]
async fn a_starters_types_may_be_repeated_and_its_test_helper_cannot_be_replaced() {
    let (toolchains, limits) = (super::toolchains(&[]), rlcore::Limits::default());
    for (language, starter, whole, tests) in [
        (
            "python",
            "def goal(): return 2\nclass P:\n def f(self):\n",
            "def goal(): return N\nclass P:\n def f(self): return N",
            "def test_f(): assert P().f() == goal()",
        ),
        (
            "js",
            "const ONE = 1\nconst goal = () => { return 2 }\nfunction f() {",
            "const ONE = 1\nconst goal = () => { return N }\nvar a = 0, b = 0\nfunction f() { return N }",
            "var a = f(), b = goal(); assert(a === b)",
        ),
        (
            "go",
            "type P struct{ x int }\nfunc goal() int { return 2 }\nfunc f() P {",
            "type P struct{ x int }\nfunc goal() int { return N }\nfunc f() P { return P{N} }",
            "if f().x != goal() { panic(1) }",
        ),
        (
            "cpp",
            "struct P { int x; };\nint goal() { return 2; }\ntemplate <class T = P>\nT f() {",
            "struct P { int x; };\nint goal() { return N; }\nP f() { return {N}; }",
            "assert(f().x == goal());",
        ),
        (
            "rust",
            "struct P { x: i32 }\nfn goal() -> i32 { 2 }\n/// Doc.\n#[inline]\nfn f() -> P {",
            "fn goal() -> i32 { N }\nfn f() -> P { P { x: N } }",
            "assert_eq!(f().x, goal())",
        ),
    ] {
        let tests = asserts(tests);
        let grade = async |(value, status)| {
            let code =
                whole.replace(" N", &format!(" {value}")).replace("{N", &format!("{{{value}"));
            let mut program = rlcore::Program::new(&code, &tests, &limits);
            (program.starter, program.entry_point) = (Some(starter), Some("f"));
            let verdict = super::run(&toolchains, language, &program).await;
            assert_eq!(verdict.status, status, "{code}\n{verdict:?}");
        };
        futures::future::join_all([(2, Ok), (0, WrongAnswer)].map(grade)).await;
    }
    let (node, broken) = (toolchains.executor("js").unwrap(), [&asserts("f()"), &asserts("f(")]);
    assert_eq!(node.find_broken(toolchains.sandbox(), &broken).await.unwrap().unwrap().0, 1);
}

#[tokio::test]
#[ignore = "needs scripts/toolchains.sh"]
async fn separate_tests_count_by_themselves() {
    let go = "import \"github.com/stretchr/testify/assert\"
        func TestA(t *testing.T) { f(0) }
        func TestB(t *testing.T) { t.Parallel(); assert.Equal(t, 2, f(1)) }
        func TestC(t *testing.T) { t.Run(\"c\", func(t *testing.T) { assert.Equal(t, 0, f(2)) }) }
        func TestD(t *testing.T) { t.Skip() }";
    let rust = "#[test] fn a() { f(0); } #[test] fn b() { assert_eq!(f(1), 2) }
        #[test] fn c() { assert_eq!(f(2), 0) }";
    let js = "import { describe, it, test } from 'node:test'
        test('a', () => { f(0) })
        describe('suite', () => {
            it('b', (t, done) => setTimeout(() => { assert.equal(f(1), 2); done() }))
            it('c', async t => { await t.test('in', () => {}); assert.equal(f(2), 0) })
        })
        test('d', { skip: true }, () => {})";
    let cut_short = "const { test } = require('node:test'); await test('b', () => f(1)); f(0)";
    let throws = "const f = n => Number(2n / BigInt(n))";
    let (toolchains, limits) = (super::toolchains(&[]), rlcore::Limits::default());
    let grade = async |(language, tests, code, counts)| {
        let tests = asserts(tests);
        let program = rlcore::Program::new(code, &tests, &limits);
        let verdict = super::run(&toolchains, language, &program).await;
        assert_eq!(verdict.status, RuntimeError, "{language}: {verdict:?}");
        assert_eq!((verdict.passed, verdict.total), counts, "{language}: {verdict:?}");
    };
    let rows = [
        ("go", go, "func f(n int) int { return 2 / n }", (1, 3)),
        ("rust", rust, "fn f(n: i32) -> i32 { 2 / n }", (1, 3)),
        ("js", js, throws, (1, 3)),
        ("js", cut_short, throws, (0, 1)),
    ];
    futures::future::join_all(rows.map(grade)).await;
}
