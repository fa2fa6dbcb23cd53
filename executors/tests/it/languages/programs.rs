//! Whole programs: toolchains, compiling, and checkers.

use rlcore::Status::*;
use rlcore::{Checker, Limits, Program, registry};

use super::{ALL, check_all, run, toolchains};
use crate::{PYTHON, calls, limits, sandbox, stdio};

#[tokio::test]
#[ignore = "needs scripts/toolchains.sh"]
async fn each_toolchain_works_and_a_missing_one_gets_advice() {
    // The one more is that of `extension.rs`.
    assert_eq!(registry::names("executors").len(), ALL.len() + 1);
    let found = toolchains(&[]);
    for language in ALL {
        found.check(language).await.unwrap();
        let key = if language == "python" { "interpreter" } else { "toolchain" };
        for wrong in ["/no/such/program", "true"] {
            let key = format!("executors.{language}.{key}");
            let error =
                toolchains(&[&format!("{key}='{wrong}'")]).check(language).await.unwrap_err();
            let error = format!("{error:#}");
            assert!(
                error.contains(wrong) && error.contains(&key) && error.contains("Install"),
                "{error}"
            );
        }
    }
    for alias in ["Golang", "JS", "node", "C#", "cs", "C++", "rs"] {
        found.executor(alias).unwrap();
    }
}

#[tokio::test]
#[ignore = "needs scripts/toolchains.sh"]
async fn a_crash_fails_one_case_and_a_constant_is_trivial() {
    let tests = stdio(&[("0\n", "0"), ("2\n", "3"), ("3\n", "2")]);
    for (language, divides, constant) in [
        (
            "go",
            "package main\nimport \"fmt\"\nfunc main() { var n int; fmt.Scan(&n); fmt.Println(6 / n) }",
            "package main\nimport \"fmt\"\nfunc main() { fmt.Println(3) }",
        ),
        (
            "js",
            "import fs from 'node:fs'\nconsole.log(`${6n / BigInt(fs.readFileSync(0, 'utf8'))}`)",
            "console.log(3) // stdin",
        ),
        (
            "c#",
            "class P { static void Main() => Console.WriteLine(6 / int.Parse(Console.ReadLine())); }",
            "Console.WriteLine(3);",
        ),
        (
            "c++",
            "#include <bits/stdc++.h>\nint main() { int n; std::cin >> n; assert(n); std::cout << 6 / n; }",
            "#include <iostream>\nint main() { std::cout << 3; }",
        ),
        (
            "rust",
            "fn main() { let n: i32 = std::io::read_to_string(std::io::stdin()).unwrap().trim().parse().unwrap(); print!(\"{}\", 6 / n) }",
            "fn main() { print!(\"3\") }",
        ),
    ] {
        let rows = [
            (divides, &tests, RuntimeError, 2),
            (constant, &tests, WrongAnswer, 1),
            ("not ( code", &tests, CompileError, 0),
        ];
        let verdicts = check_all(language, &rows).await;
        let marks: Vec<_> =
            verdicts.iter().map(|verdict| (verdict.compiled, verdict.trivial)).collect();
        assert_eq!(marks, [(true, false), (true, true), (false, false)], "{verdicts:?}");
        assert!(verdicts[0].cpu_seconds > 0.0 && !verdicts[2].detail.is_empty(), "{verdicts:?}");
    }
}

#[tokio::test]
#[ignore = "needs scripts/toolchains.sh"]
async fn a_compiler_is_confined_and_has_limits_of_its_own() {
    let folder = tempfile::tempdir().unwrap();
    let secret = folder.path().join("secret");
    std::fs::write(&secret, "3").unwrap();
    let tests = stdio(&[("", "3")]);
    let cpp =
        format!("#include <cstdio>\nint main() {{ printf(\"%d\",\n#include {secret:?}\n); }}");
    let large = "char all[1 << 30]; int main(int n, char**) { all[n] = 1; return all[n + 1]; }";
    let unasked = "#include <iostream>\nint main() { std::cout << std::map<int, int>{{1, 3}}[1]; }";
    check_all(
        "cpp",
        &[
            (&cpp, &tests, CompileError, 0),
            (large, &tests, MemoryLimit, 0),
            (unasked, &tests, CompileError, 0),
        ],
    )
    .await;
    let rust = format!("fn main() {{ print!(\"{{}}\", include_str!({secret:?})) }}");
    check_all("rust", &[(&rust, &tests, CompileError, 0)]).await;

    let toolchains = toolchains(&[]);
    let slow =
        "#include <regex>\nint main() { return !std::regex_match(\"a\", std::regex(\"a\")); }";
    let hurried = limits(|limits| limits.compile_seconds = 0.2);
    let verdict = run(&toolchains, "cpp", &Program::new(slow, &tests, &hurried)).await;
    assert_eq!(
        (verdict.status, &*verdict.detail),
        (CompileError, "the compiler ran past the limit of 0.2 s")
    );
    // Compiling C# takes longer than this.
    let brief = limits(|limits| limits.seconds = 0.5);
    assert_eq!(
        run(&toolchains, "cs", &Program::new("Console.Write(3);", &tests, &brief)).await.status,
        Ok
    );
}

#[tokio::test]
async fn a_cache_cannot_be_poisoned_and_is_rebuilt_when_it_is_gone() {
    let cache = tempfile::tempdir().unwrap();
    let toolchains = toolchains(&[&format!("executors.rust.cache={}", cache.path().display())]);
    let code = "fn f(root: &str) -> usize {
        let path = std::path::Path::new(root);
        match std::fs::read_dir(path) {
            Ok(all) => all.map(|each| f(each.unwrap().path().to_str().unwrap())).sum(),
            Err(_) => usize::from(std::fs::write(path.join(\"new\"), \"\").or(std::fs::write(path, \"\")).is_ok()),
        }
    }";
    let (tests, limits) = (calls(&[(&format!("[{:?}]", cache.path()), "0")]), Limits::default());
    for _ in 0..2 {
        assert_eq!(run(&toolchains, "rust", &Program::new(code, &tests, &limits)).await.status, Ok);
        std::fs::remove_dir_all(cache.path().read_dir().unwrap().next().unwrap().unwrap().path())
            .unwrap();
    }
}

#[tokio::test]
async fn a_checker_takes_any_right_output() {
    let divisor = "def check(given, expected, found): return 1 < int(found) and int(given.strip('[]')) % int(found) == 0";
    let (sandbox, limits) = (sandbox(), Limits::default());
    let grade = async |checker, code, tests| {
        let mut program = Program::new(code, tests, &limits);
        program.checker = Some(Checker::new(checker, &**PYTHON));
        let ran = PYTHON.run(&*sandbox, &program).await;
        ran.map(|verdict| (verdict.status, verdict.passed))
    };
    let (printed, returned) =
        (stdio(&[("6", "2"), ("10", "2")]), calls(&[("[6]", "2"), ("[10]", "2")]));
    assert_eq!(grade(divisor, "print(int(input()) // 2)", &printed).await.unwrap(), (Ok, 2));
    assert_eq!(grade(divisor, "def f(n): return 3", &returned).await.unwrap(), (WrongAnswer, 1));
    // Crashing the checker is no way out of a verdict, unless the checker is at fault.
    assert_eq!(grade(divisor, "print('three')", &printed).await.unwrap(), (WrongAnswer, 0));
    let error = grade("def check(*_): 1 / 0", "print(2)", &printed).await.unwrap_err();
    assert!(error.to_string().contains("checker is broken"), "{error}");
}

#[tokio::test]
#[ignore = "needs scripts/toolchains.sh"]
async fn node_loses_no_output_when_it_exits() {
    let tests = stdio(&[("", &"1 ".repeat(400_000))]);
    check_all("js", &[("console.log('1 '.repeat(4e5)); process.exit(0)", &tests, Ok, 1)]).await;
}
