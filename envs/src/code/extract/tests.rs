use std::time::{Duration, Instant};

use super::*;

const ADD: &str = "def add(a, b):\n    return a + b\n";

fn code(reply: &str) -> Option<String> {
    code_for(reply, "python", &["add"])
}

fn code_for(reply: &str, language: &str, names: &[&str]) -> Option<String> {
    let speaks = |tag: &str| language.starts_with(&tag.to_lowercase()).then_some(language);
    best_block(reply, speaks, &HashSet::from_iter(names.iter().copied())).map(|block| block.code())
}

/// A reply with each of `blocks` in a fence.
fn reply(language: &str, blocks: &[&str]) -> String {
    blocks.iter().map(|code| format!("Then:\n```{language}\n{code}```\n")).collect()
}

#[track_caller]
fn check(reply: &str, expected: &str) {
    assert_eq!(code(reply).as_deref(), Some(expected), "in {reply:?}");
}

#[test]
fn fences_of_every_shape_give_the_same_code() {
    for reply in [
        format!("```python\n{ADD}```"),
        format!("Sure!\n\n``` PY\n\n{ADD}\n```  \nDone."),
        format!("```python title=\"add.py\"\n{ADD}```"),
        format!("```{{.python}}\n{ADD}```"),
        format!("~~~python\n{ADD}~~~"),
        format!("`````python\n{ADD}``````"),
        format!("```\n{ADD}```"),
        format!("```python\n{ADD}```\n").replace('\n', "\r\n"),
        format!("Here it is: ```python\n{ADD}```"),
        format!("```python\n{}```\nDone.", ADD.trim_end()),
        format!("```python\n{ADD}"),
        format!("```python\nadd = 1\n```python\n{ADD}```"),
        "1. Write:\n     ```python\n     def add(a, b):\n         return a + b\n     ```".into(),
        "- ```python\n  def add(a, b):\n      return a + b\n  ```".into(),
        format!("   ```python\n{ADD}   ```"),
        format!("\n{ADD}\n"),
    ] {
        check(&reply, ADD);
    }
}

#[test]
fn fences_inside_code_stay_code() {
    let docstring = "def add(a, b):\n    '''\n    ```python\n    add(1, 2)\n    ```\n    '''\n";
    check(&format!("```python\n{docstring}```"), docstring);
    let text = "s = '''\n```\n~~~\n'''\n";
    check(&format!("````python\n{text}````"), text);
    check("~~~python\n# ~~~~~~\nx = 1\n~~~", "# ~~~~~~\nx = 1\n");
    check("print('```')", "print('```')\n");
}

#[test]
fn example_usage_does_not_replace_the_definition() {
    for usage in [
        "```python\nprint(add(1, 2))\n```",
        "```python\nadd = add(1, lambda: 2)\n```",
        "```python\n# def add(a, b) is above\ndef main():\n    add(1, 2)\n```",
        "```python\ndef add_all(xs): ...\n```",
        "```python\nprint(add(1,",
    ] {
        check(&format!("```python\n{ADD}```\nUse it so:\n{usage}"), ADD);
        check(&format!("```\n{ADD}```\nUse it so:\n{usage}"), ADD);
    }
    check(
        "```py\nadd = lambda a, b: a + b\n```\n```py\nadd(1, 2)\n```",
        "add = lambda a, b: a + b\n",
    );
}

#[test]
fn a_definition_that_starts_with_its_type_is_one() {
    for definition in [
        "int add(int a, int b) {",
        "public static List<int> add (int[] a)",
        "int add(int a) => a;",
        "func Add(a int) int {",
        "add(a, b) {",
    ] {
        for usage in [
            "int main() { cout << add(1, 2); }",
            "return add(1, 2);",
            "assert add(1, 2) == 3",
            "int add(int, int);",
        ] {
            check(
                &format!("```\n{definition}\n```\n```\n{usage}\n```"),
                &format!("{definition}\n"),
            );
        }
    }
}

#[test]
fn a_later_definition_replaces_a_draft() {
    check(&format!("```py\ndef add(): pass\n```\n```py\n{ADD}```\n```py\nadd(1, 2)\n```"), ADD);
}

#[test]
fn reasoning_is_ignored() {
    let draft = "```python\ndef add(): pass\n```";
    check(&format!("<think>\n{draft}\n</think>\n\n```\n{ADD}```"), ADD);
    check(&format!("<think>```python\nnever closed</think>```python\n{ADD}```"), ADD);
    check(&format!("<think>{draft}</think>{ADD}"), ADD);
    check(&format!("Hmm.\n{draft}\n</think>\n{ADD}"), ADD);
    check(&format!("Well <think>so\n{draft}\nthen</think>\n{ADD}"), ADD);
    check(&format!("```python\n{ADD}```\n<think>\n{draft}\n</think>"), ADD);
    assert_eq!(code(&format!("<think>\n{draft}")), None);
}

#[test]
fn reasoning_tags_in_code_stay_code() {
    let strip = "s = s.replace('<think>', '').replace('</think>', '')\n";
    check(strip, strip);
    check(&format!("```python\n{strip}```"), strip);
}

#[test]
fn some_replies_hold_no_code() {
    for reply in ["", " \n", "```", "```python\n\n```", "See:\n```text\n3\n```", "```go\nx\n```"] {
        assert_eq!(code(reply), None, "in {reply:?}");
    }
}

#[test]
fn no_mix_of_pieces_panics_or_gives_blank_code() {
    let pieces = ["```", "~~~", "\n", "\r", " ", "é", "py", "<think>", "</think>", "\u{a0}"];
    for mut number in 0..100_000 {
        let mut reply = String::new();
        for _ in 0..5 {
            reply += pieces[number % 10];
            number /= 10;
        }
        assert!(code(&reply).is_none_or(|code| !code.trim().is_empty()), "in {reply:?}");
    }
}

#[test]
fn long_replies_take_linear_time() {
    for piece in ["`", "```\n", "```py\n", "<think></think>", "<think>", "</think>\n", "pub ", " "]
    {
        let reply = piece.repeat(400_000);
        let start = Instant::now();
        code(&reply);
        assert!(start.elapsed() < Duration::from_secs(10), "{piece:?}");
    }
}

#[test]
fn a_lone_fence_after_code_closes_what_the_prompt_opened() {
    for after in
        ["", "This adds them.", "It prints:\n```\n3\n```", "So:\n```python\nadd(1, 2)\n```"]
    {
        check(&format!("{ADD}```\n{after}"), ADD);
    }
    check(&format!("{}```\nDone.", ADD.trim_end()), ADD);
    check(&format!("<think>So.</think>\n{ADD}```"), ADD);
    for after in ["It doubles the input and will print it.", "It prints:\n```\n2\n```"] {
        let program = "print(2 * int(input()))\n";
        assert_eq!(code_for(&format!("{program}```\n{after}"), "python", &[]).unwrap(), program);
    }
    for before in ["Here is add(a, b):", "Here it is", "I wrote add(a, b)", "  Indented prose."] {
        check(&format!("{before}\n```\n{ADD}"), ADD);
    }
}

#[test]
fn an_answer_gets_what_it_needs_from_other_blocks() {
    let answer = "def add(a, b):\n    return wrap(a + b) % MOD\n";
    let wrap = "@functools.cache\ndef wrap(\n    x,\n):\n    \"\"\"\nAs it is.\n\"\"\"\n    return same(x)\n";
    let same = "def same(x):\n    return x\n";
    let example = "from solution import add, wrap\nimport pytest\na = add(1, 2)\nprint(a)\n";
    let draft = format!("def add(a, b): pass\n{wrap}print(wrap(1))\n");
    let blocks = ["import functools\nimport os\nMOD = 7\n", &draft, answer, same, example];
    check(&reply("python", &blocks), &format!("import functools\nMOD = 7\n{wrap}{same}{answer}"));
    let typed = "from typing import List\ndef add(a: List[Node]):\n    return a\n";
    check(
        &reply("python", &["class Node:\n    pass\n", typed]),
        "from typing import List\nclass Node:\n    pass\ndef add(a: List[Node]):\n    return a\n",
    );
}

#[test]
fn lines_that_explain_an_answer_stay_out_of_it() {
    let answer = "def add(a, b):\n    \"\"\"The result.\"\"\"\n    def go(x): return x\n    total = a + b\n    \
        for n in []: go(n)\n    return total\n";
    let quoted = ["total = a + b\n", "def go(x): ...\n", "a = f()\nn = g()\nresult = h()\n"];
    check(&reply("python", &[&[answer], &quoted[..]].concat()), answer);
}

#[test]
fn each_tested_function_may_have_its_own_block() {
    let tests = "from solution import add, neg\ndef test_add():\n    assert add(neg(1), 1) == 0\n";
    let names = Vec::from_iter(names_in_tests(tests));
    let neg = "def neg(x):\n    return -x\n";
    let reply = reply("python", &[neg, ADD, "def test_add():\n    assert add(1, 2) == 3\n"]);
    assert_eq!(code_for(&reply, "python", &names).unwrap(), format!("{neg}{ADD}"));
}

#[test]
fn a_program_is_what_reads_and_prints() {
    let program = |blocks: &[&str]| code_for(&reply("python", blocks), "python", &[]).unwrap();
    let driver = "print(add(*map(int, input().split())))\n";
    let whole = format!("{ADD}{driver}");
    assert_eq!(program(&[ADD, driver]), whole);
    assert_eq!(program(&[&whole, "print(add(1, 2))\n"]), whole);
    let (main, call) =
        ("def main():\n    print(input())\n", "if __name__ == '__main__':\n    main()\n");
    assert_eq!(program(&[main, call]), format!("{main}{call}"));
}

#[test]
fn other_languages_get_their_helpers_after_their_imports() {
    for (language, header, helper, answer) in [
        (
            "cpp",
            "#include <vector>\n",
            "int same(int x)\n{\nreturn x; // }\n}\n",
            "int add(int a) { return same(a); }\n",
        ),
        (
            "go",
            "package main\n",
            "func same(x int) int {\n\treturn x\n}\n",
            "func add(a int) int { return same(a) }\n",
        ),
        (
            "javascript",
            "",
            "const same = (x) => {\n  return x;\n};\n",
            "function add(a) { return same(a); }\n",
        ),
        (
            "rust",
            "use std::fmt;\n",
            "#[inline]\nfn same<'a>(x: &'a str) -> &'a str {\n    x\n}\n",
            "fn add(a: &str) { same(a); }\n",
        ),
    ] {
        let reply =
            reply(language, &[&format!("{helper}same(1);\n"), &format!("{header}{answer}")]);
        let code = code_for(&reply, language, &["add"]).unwrap();
        assert_eq!(code, format!("{header}{helper}{answer}"));
    }
}
