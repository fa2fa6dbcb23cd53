//! Function calls with JSON arguments, in every language.

use rlcore::Status::*;
use rlcore::{Limits, Program, Tests};

use super::{check_all, run, toolchains};
use crate::{calls, cases};

const GIVEN: &str =
    r#"[9007199254740993, 0.25, "é\"\n\ud83d\ude00", [[1], []], {"1": true}, null]"#;

#[tokio::test]
#[ignore = "needs scripts/toolchains.sh"]
async fn values_of_each_kind_cross_both_ways() {
    let tests = calls(&[(GIVEN, GIVEN)]);
    for (language, code) in [
        (
            "go",
            "func f(a int64, b float64, c string, d [][]int, e map[int]bool, g *int) []any { print(1); return []any{a, b, c, d, e, g} }",
        ),
        ("js", "module.exports = { f: async (...all) => (process.stdout.write('value 1'), all) }"),
        (
            "cs",
            "using System;\npublic static (long, double, string, List<int[]>, Dictionary<int, bool>, int?) F(long a, double b, string c, List<int[]> d, Dictionary<int, bool> e, int? g) { Console.Write(1); return (a, b, c, d, e, g); }",
        ),
        (
            "cpp",
            "#include <bits/stdc++.h>\n#define int long long\nusing namespace std;\nauto f(int a, double b, const string& c, vector<vector<int>>& d, map<int, bool> e, optional<int> g) { cout << 1; return make_tuple(a, b, c, d, e, g); }\nsigned main() { abort(); }",
        ),
        (
            "rust",
            "use std::collections::HashMap;\nfn f<'a>(a: u64, b: f32, c: &'a str, d: &[Vec<i8>], e: HashMap<u8, bool>, g: Option<char>) -> (u64, f32, &'a str, Vec<Vec<i8>>, HashMap<u8, bool>, Option<char>) { print!(\"1\"); (a, b, c, d.to_vec(), e, g) }\nfn main() { panic!() }",
        ),
    ] {
        assert!(!check_all(language, &[(code, &tests, Ok, 1)]).await[0].trivial, "{code}");
    }
}

#[tokio::test]
#[ignore = "needs scripts/toolchains.sh"]
async fn big_integers_are_exact() {
    let huge = "9".repeat(5000);
    let tests = calls(&[
        ("[18446744073709551617]", "18446744073709551617"),
        (&format!("[{huge}]"), &huge),
        ("[18446744073709551616]", "18446744073709551617"),
    ]);
    for (language, code) in [
        ("python", "def f(n): return n"),
        ("go", "import \"math/big\"\nfunc F(n *big.Int) *big.Int { return n }"),
        ("js", "export const f = n => n"),
        ("cs", "class A { System.Numerics.BigInteger f(System.Numerics.BigInteger n) => n; }"),
    ] {
        check_all(language, &[(code, &tests, WrongAnswer, 2)]).await;
    }
}

#[tokio::test]
#[ignore = "needs scripts/toolchains.sh"]
async fn an_exit_or_an_exception_fails_its_own_case() {
    let cases = cases(&[("[0]", "0"), ("[1]", "1"), ("[2]", "2"), ("[3]", "3")]);
    let tests = Tests::Calls { entry_point: "same_number".into(), cases };
    for (language, code, stub) in [
        (
            "python",
            "class Solution:\n def same_number(self, n: Optional[int]):\n  if n == 0: __import__('os')._exit(0)\n  return n + 0 // (n - 2)",
            "def same_number(n): return 1",
        ),
        (
            "go",
            "package solution\nimport \"os\"\nfunc SameNumber(n int) int { if n == 0 { os.Exit(0) }; return n + 0/(n-2) }",
            "func sameNumber(n int) int { return 1 }",
        ),
        (
            "js",
            "class Solution { sameNumber(n) { if (n == 0) process.exit(0); if (n == 2) throw Error(); return n } }",
            "const same_number = function (n) { return 1 }",
        ),
        (
            "cs",
            "public class Solution { public int SameNumber(int n) { if (n == 0) Environment.Exit(0); return n + 0 / (n - 2); } }",
            "int SameNumber(int n) => 1;",
        ),
        (
            "cpp",
            "#include <cstdlib>\nclass Solution { public: int sameNumber(int n) { if (n == 0) exit(0); if (n == 2) throw 1; return n; } };",
            "int same_number(int n) { return 1; }",
        ),
        (
            "rust",
            "impl Solution { pub fn same_number(n: i32) -> i32 { if n == 0 { std::process::exit(0) } n + 0 / (n - 2) } }",
            "fn same_number(n: i32) -> i32 { 1 }",
        ),
    ] {
        let verdicts =
            check_all(language, &[(code, &tests, RuntimeError, 2), (stub, &tests, WrongAnswer, 1)])
                .await;
        assert_eq!(verdicts[0].detail, "same_number(0) exited with code 0");
        assert_eq!((verdicts[0].trivial, verdicts[1].trivial), (false, true), "{language}");
    }
}

#[tokio::test]
#[ignore = "needs scripts/toolchains.sh"]
async fn a_starter_is_continued_or_replaced() {
    let (toolchains, limits, tests) = (toolchains(&[]), Limits::default(), calls(&[("[-2]", "4")]));
    for (language, starter, completions) in [
        (
            "python",
            "import math\ndef twice(n): return 2 * n\ndef f(n):\n  'Doc.'\n",
            [
                "  return twice(math.fabs(n))",
                "from __future__ import annotations\ndef f(n): return twice(math.fabs(n))",
            ],
        ),
        (
            "go",
            "import (\n\"math\"\n\"sort\"\n)\nfunc twice(n int) int { return 2 * n }\nfunc f(n int) int {",
            [
                "return twice(len(strconv.Itoa(n)))\n}",
                "package main\nimport \"math\"\nfunc f(n int) int { return twice(int(math.Abs(float64(n)))) }",
            ],
        ),
        (
            "js",
            "const twice = n => 2 * n\nconst f = (n) => {",
            ["return twice(-n)", "const twice = n => n + n\nfunction f(n) { return twice(-n) }"],
        ),
        (
            "cs",
            "using System.Text;\nnamespace S { public class P { public static int f(int n) {",
            [
                "return -2 * n; }",
                "namespace S { class P { static int f(int n) => 2 * new StringBuilder($\"{n}\").Length; } }",
            ],
        ),
        (
            "cpp",
            "#include <cstdlib>\nint twice(int n) { return 2 * n; }\nint f(int n) {",
            ["return twice(abs(n)); }", "int f(int n) { return twice(abs(n)); }"],
        ),
        (
            "rust",
            "use std::cmp::{max, min};\nfn twice(n: i32) -> i32 { 2 * n }\nfn f(n: i32) -> i32 {",
            [
                "twice(max(n, -n)) }",
                "use std::cmp::max;\nfn f(n: i32) -> i32 { twice(min(9, max(n, -n))) }",
            ],
        ),
    ] {
        let grade = async |code| {
            let mut program = Program::new(code, &tests, &limits);
            program.starter = Some(starter);
            let verdict = run(&toolchains, language, &program).await;
            assert_eq!((verdict.status, verdict.trivial), (Ok, false), "{code}\n{verdict:?}");
        };
        futures::future::join_all(completions.map(grade)).await;
    }
}

#[tokio::test]
#[ignore = "needs scripts/toolchains.sh"]
async fn completions_may_come_with_examples_defaults_and_classes() {
    let tests = calls(&[("[60]", "1152921504606846976")]);
    for (language, code) in [
        ("python", "class Solution:\n def f(self, n): return 1 << n\nprint(Solution().f(1))"),
        ("js", "exports.f = (n) => 2 ** n"),
        (
            "cs",
            "var memo = new Dictionary<int, long>();\nvar given = 1;\nlong r = f(given);\nlong f(int n) { long r = memo[n] = 1L << n; return r; }",
        ),
        (
            "cpp",
            "struct Solution { long f(int n, long one = 1); };\nlong Solution::f(int n, long one) { return one << n; }",
        ),
        ("rust", "impl Solution { fn f(&self, n: u32) -> u64 { 1 << n } }"),
    ] {
        assert!(!check_all(language, &[(code, &tests, Ok, 1)]).await[0].trivial, "{code}");
    }
}
