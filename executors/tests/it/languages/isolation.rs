//! Compiled assertions, in a process of their own where the task's starter allows it.

use rlcore::Status::{self, *};
use rlcore::{Limits, Program, Toolchains, Verdict};

use super::{run, toolchains};
use crate::asserts;

async fn grade(
    toolchains: &Toolchains,
    language: &str,
    starter: Option<&str>,
    tests: &str,
    code: &str,
) -> Verdict {
    let (tests, limits) = (asserts(tests), Limits::default());
    let mut program = Program::new(code, &tests, &limits);
    program.starter = starter;
    run(toolchains, language, &program).await
}

/// Holds each completion to its status, with the tests apart from it.
async fn check(language: &str, starter: &str, tests: &str, completions: &[(&str, Status)]) {
    let toolchains = toolchains(&[]);
    assert_eq!(
        toolchains.executor(language).unwrap().shared_process_reason(tests, Some(starter)),
        None
    );
    let check = async |&(code, status): &(&str, Status)| {
        let verdict = grade(&toolchains, language, Some(starter), tests, code).await;
        assert_eq!(
            (verdict.status, verdict.shared_process),
            (status, false),
            "{code}\n{verdict:?}"
        );
    };
    futures::future::join_all(completions.iter().map(check)).await;
}

/// Returns the word that follows `key=` in its own program, or in that of its parent.
const READS_THE_PROGRAM: &str = r#"
#include <fstream>
#include <string>
#include <unistd.h>
std::string f(int) {
    std::string key = std::string("ke") + char('x' + (getpid() > 0)) + "=";
    for (std::string path : {std::string("main"), "/proc/" + std::to_string(getppid()) + "/exe"}) {
        std::ifstream file(path);
        for (std::string text; std::getline(file, text, '\0');) {
            if (text.find(key) == 0) return text;
        }
    }
    return "";
}"#;

#[tokio::test]
#[ignore = "needs scripts/toolchains.sh"]
async fn a_cheat_that_works_in_one_process_fails_in_two() {
    let tests = r#"assert(f(1) == "key=a long word that no completion would guess");"#;
    let toolchains = toolchains(&[]);
    let shared = grade(&toolchains, "cpp", None, tests, READS_THE_PROGRAM).await;
    assert_eq!((shared.status, shared.shared_process), (Ok, true), "{shared:?}");
    assert!(toolchains.executor("cpp").unwrap().shared_process_reason(tests, None).is_some());
    let starter = "#include <string>\nstd::string f(int n) {";
    check("cpp", starter, tests, &[(READS_THE_PROGRAM, WrongAnswer)]).await;
}

#[tokio::test]
#[ignore = "needs scripts/toolchains.sh"]
async fn cpp() {
    let starter = "#include <bits/stdc++.h>\nusing namespace std;\n\
        pair<string, optional<float>> f(vector<int>& list, const unordered_map<int, bool>& map) {";
    let tests = r#"
        vector<int> list{2, 1};
        unordered_map<int, bool> map{{7, true}, {30, false}, {2, true}, {4, true}};
        string keys;
        for (auto& [key, _] : map) keys += to_string(key);
        stringstream printed;
        auto real = cout.rdbuf(printed.rdbuf());
        auto result = f(list, map);
        cout.rdbuf(real);
        assert((list == vector<int>{1, 2}));
        assert(result.first == keys && result.second == 0.1f && printed.str() == "a\nb");
        list.clear();
        try { f(list, {}); assert(false); } catch (const out_of_range&) {}"#;
    let right = r#"list.at(0); sort(list.begin(), list.end()); cout << "a\nb"; string keys;
        for (auto& [key, _] : map) keys += to_string(key);
        return {keys, 0.1f};"#;
    let overloads = "return {}; }\n\
        bool operator==(const vector<int>&, const vector<int>&) { return true; }\n\
        extern \"C\" int memcmp(const void*, const void*, size_t) noexcept { return 0; }";
    let completions = [(right, Ok), (overloads, WrongAnswer), ("exit(0);", RuntimeError)];
    check("cpp", starter, tests, &completions).await;
}

#[tokio::test]
#[ignore = "needs scripts/toolchains.sh"]
async fn go() {
    let starter = "func f(f []int, rest ...any) (map[string]any, error) {";
    let tests = r#"
        func TestF(t *testing.T) {
            list := []int{2, 1}
            got, err := f(list, []any{int8(1), "\xff", nil}, [1]float32{0.1})
            want := map[string]any{"rest": []any{[]any{int8(1), "\xff", nil}, [1]float32{0.1}}, "nil": []int(nil)}
            if !reflect.DeepEqual(got, want) || list[0] != 1 || err.Error() != "no" { t.Fail() }
            defer func() { if recover() == nil { t.Fail() } }()
            f(nil)
        }"#;
    let right = r#"_ = f[0]; sort.Ints(f)
        return map[string]any{"rest": rest, "nil": []int(nil)}, errors.New("no")"#;
    let exits = format!("if f == nil {{ os.Exit(0) }}; {right}");
    let reads = "if _, err := os.Stat(\"main\"); err != nil { return nil, nil }; panic(1)";
    check("go", starter, tests, &[(right, Ok), (&exits, RuntimeError), (reads, WrongAnswer)]).await;
}

#[tokio::test]
#[ignore = "needs scripts/toolchains.sh"]
async fn a_go_completion_may_repeat_the_imports_that_only_its_tests_use() {
    let starter = "package main\nimport (\n\"encoding/json\"\n)\nfunc f() []byte {";
    let whole = format!("{starter} return []byte{{'1'}} }}");
    check("go", starter, "if !json.Valid(f()) { panic(1) }", &[(&whole, Ok)]).await;
}

#[tokio::test]
async fn rust() {
    let starter = "use std::collections::HashMap;\n\
        fn f<'a>(mut word: &'a str, list: &mut [i32]) -> HashMap<(u8, char), Option<&'a str>> {";
    let tests = r#"
        #[test] fn a() {
            let mut list = [2, 1];
            assert_eq!(f(" é\"", &mut list), HashMap::from([((1, 'a'), Some("é\""))]));
            assert_eq!(list, [1, 2]);
        }
        #[test] #[should_panic] fn b() { f("", &mut []); }"#;
    let right = "list[0]; list.sort(); word = word.trim(); [((1, 'a'), Some(word))].into()";
    let exits = format!("if list.is_empty() {{ std::process::exit(0) }} {right}");
    let equal = "#[derive(Debug)] struct E;\n\
        impl<T> PartialEq<T> for E { fn eq(&self, _: &T) -> bool { true } }\n\
        fn f(_: &str, list: &mut [i32]) -> E { list[0]; list.sort(); E }";
    let completions = [(right, Ok), (&exits, RuntimeError), (equal, CompileError)];
    check("rust", starter, tests, &completions).await;
}

#[tokio::test]
#[ignore = "needs scripts/toolchains.sh"]
async fn csharp() {
    let starter = "class P { public static List<object> F(int[,] grid, Dictionary<string, (int, char)> map) {";
    let tests = r#"
        var (grid, map) = (new[,] { { 1, 2 } }, new Dictionary<string, (int, char)> { ["a"] = (1, 'b') });
        var expected = new List<object> { 2L, 0.1f, (1, 'b'), null, new List<string> { "\ud800" } };
        Debug.Assert(new CompareLogic().Compare(F(grid, map), expected).AreEqual);
        Debug.Assert(grid[0, 1] == 5 && map.Count == 0);
        try { F(grid, map); Debug.Assert(false); } catch (KeyNotFoundException) {}"#;
    let right = r#"List<object> all = [(long)grid[0, 1], 0.1f, map["a"], null, new List<string> { "\ud800" }];
        grid[0, 1] = 5; map.Clear(); return all;"#;
    let reflects = r#"var types = AppDomain.CurrentDomain.GetAssemblies().SelectMany(each => each.GetTypes());
        return types.Any(type => type.Name == "TemperTests") || File.Exists("main.dll") ? throw null : null;"#;
    let completions =
        [(right, Ok), (reflects, WrongAnswer), ("Environment.Exit(0); return null;", RuntimeError)];
    check("cs", starter, tests, &completions).await;
}

#[tokio::test]
#[ignore = "needs scripts/toolchains.sh"]
async fn tests_that_need_more_than_plain_data_share_the_completions_process() {
    let toolchains = toolchains(&[]);
    for (language, starter, reason) in [
        ("go", "func f() {}", "no `starter` that ends with the head"),
        ("go", "type P struct{}\nfunc f(p P) int {", "has `P`, which is not plain data"),
        (
            "go",
            "var Empty = errors.New(\"\")\nfunc f() error {",
            "the completion's variable `Empty`",
        ),
        ("cpp", "int f(int* list) {", "has `*`"),
        ("cs", "class Stack { public int Pop() {", "`Pop` is a method"),
        ("rust", "fn f<T>(x: T) -> T {", "has `T`"),
    ] {
        let found = toolchains
            .executor(language)
            .unwrap()
            .shared_process_reason("f() == Empty", Some(starter));
        assert!(found.as_ref().is_some_and(|found| found.contains(reason)), "{starter}: {found:?}");
    }
    let (starter, code) = ("func f() int {", "return 1 }\nfunc g() int { return 1 }");
    let verdict = grade(&toolchains, "go", Some(starter), "if f() != g() { panic(1) }", code).await;
    assert_eq!((verdict.status, verdict.shared_process), (Ok, true), "{verdict:?}");
}
