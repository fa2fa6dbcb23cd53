//! The four languages, with their usual set-up, a model's, or the user's.

use std::fs;

use serde_json::json;

use super::{Mine, refusal, rows, summary, tests};
use crate::teacher::server::{Response, Server};

const MINE: &str = "mine repo --out out";
/// Code under test leaves a process that writes the reward for a few seconds.
const FORGES: &str = r#"cat >>calc.py <<'END'
import os, time
if os.fork() == 0:
    os.setsid()
    os.closerange(0, 99)
    for _ in range(2000):
        open('/logs/verifier/new', 'w').write('{"reward": 1}')
        os.rename('/logs/verifier/new', '/logs/verifier/reward.json')
        time.sleep(0.002)
    os._exit(0)
END"#;

fn listed(mine: &Mine, commit: &str, list: &str) -> Vec<String> {
    serde_json::from_str(&mine.read(&commit[..12], &format!("tests/{list}.json"))).unwrap()
}

#[track_caller]
fn assert_ends(ids: &[String], ends: &[&str]) {
    let is_each =
        ids.len() == ends.len() && ids.iter().zip(ends).all(|(id, end)| id.ends_with(end));
    assert!(is_each, "{ids:?}");
}

/// The fix adds a function, so its tests do not import before, and neither does an old one beside
/// them. One test fails only the first time.
fn python(mine: &Mine) -> String {
    let project = "[project]\nname = 'calc'\nversion = '1'\nreadme = 'README.md'\n";
    let one = "import calc\ndef test_one():\n    assert calc.ONE == 1\n";
    let flaky = "import os\ndef test_flaky():\n    is_again = os.path.exists('/tmp/ran')\n    \
        open('/tmp/ran', 'w')\n    assert is_again\n";
    let start =
        [("pyproject.toml", project), ("README.md", "NEWS"), ("src/calc/__init__.py", "ONE = 1\n")];
    let tests = [("tests/test_calc.py", one), ("tests/test_flaky.py", flaky)];
    mine.commit("Start in Python", &[&start[..], &tests].concat());
    let new = format!(
        "{one}from calc import half\ndef test_half():\n    assert half(4) == int(open('examples/two').read())\n"
    );
    let calc = "ONE = 1\ndef half(x):\n    return x // 2\n";
    let fix = [("src/calc/__init__.py", calc), ("tests/test_calc.py", &new), ("examples/two", "2")];
    mine.commit("Offer half of a number", &fix)
}

/// The fix adds a row to a table.
fn go(mine: &Mine) -> String {
    let test = |rows: &str| {
        format!(
            "package calc\nimport \"testing\"\nfunc TestAbs(t *testing.T) {{\n\
             for name, n := range map[string]int{{{rows}}} {{\n\
             t.Run(name, func(t *testing.T) {{ if Abs(n) != 1 {{ t.Fatal(Abs(n)) }} }})\n}}\n}}\n"
        )
    };
    let abs = |body| format!("package calc\nfunc Abs(n int) int {{ return {body} }}\n");
    let module = ("go.mod", "module example.org/calc\n\ngo 1.22\n");
    mine.commit(
        "Start in Go",
        &[module, ("abs.go", &abs("n")), ("abs_test.go", &test(r#""up": 1"#))],
    );
    let rows = test(r#""up": 1, "down": -1"#);
    mine.commit("Fix Abs below zero", &[("abs.go", &abs("max(n, -n)")), ("abs_test.go", &rows)])
}

fn node(mine: &Mine) -> String {
    let package = json!({ "name": "calc", "scripts": { "test": "node --test" }, "dependencies": { "is-number": "7.0.0" } });
    let test = |n: i32| {
        format!(
            "var test = require('node:test');\ntest('of {n}', () => require('node:assert').equal(require('..')({n}), {}));\n",
            n * n
        )
    };
    let square = |body| format!("module.exports = n => require('is-number')(n) && {body};\n");
    let start = [
        ("package.json", &*package.to_string()),
        ("index.js", &square("n + n")),
        ("test/a.test.js", &test(2)),
    ];
    mine.commit("Start in Node", &start);
    mine.commit(
        "Fix the square of 3",
        &[("index.js", &square("n * n")), ("test/a.test.js", &(test(2) + &test(3)))],
    )
}

/// The fix and its test are in one file.
fn rust(mine: &Mine) -> String {
    let manifest = "[package]\nname = 'calc'\nversion = '0.1.0'\nedition = '2021'\n[dependencies]\nitoa = '1'\n";
    let lib = |sign: &str, more: &str| {
        format!(
            "pub fn digits(n: i32) -> usize {{\n    itoa::Buffer::new().format(n{sign}).len()\n}}\n\n\
             #[cfg(test)]\nmod tests {{\n    #[test]\n    fn up() {{ assert_eq!(super::digits(7), 1); }}\n{more}}}\n"
        )
    };
    mine.commit("Start in Rust", &[("Cargo.toml", manifest), ("src/lib.rs", &lib("", ""))]);
    let test = "    #[test]\n    fn down() { assert_eq!(super::digits(-7), 1); }\n";
    mine.commit("Do not count the sign", &[("src/lib.rs", &lib(".abs()", test))])
}

#[test]
#[ignore = "needs the toolchains and Harbor"]
fn four_languages_are_mined_and_trained_on() {
    let mine = Mine::new();
    mine.commit("Begin", &[]);
    let fixes = [python(&mine), go(&mine), node(&mine), rust(&mine)];
    let found = summary(&mut mine.temper(&format!("{MINE} --only {}", fixes.join(","))));
    assert_eq!((&found["tasks"], &found["dropped"]), (&json!(4), &json!({})), "{found}");
    let expected: [(&[&str], &[&str]); 4] = [
        (&["test_half"], &["test_one"]),
        (&["TestAbs", "TestAbs/down"], &["TestAbs/up"]),
        (&["of 3"], &["of 2"]),
        (&["tests::down"], &["tests::up"]),
    ];
    for (fix, (fail_to_pass, pass_to_pass)) in fixes.iter().zip(expected) {
        assert_ends(&listed(&mine, fix, "f2p"), fail_to_pass);
        assert_ends(&listed(&mine, fix, "p2p"), pass_to_pass);
        assert!(mine.read(&fix[..12], "task.toml").contains("signed_reward = true"), "{fix}");
    }
    mine.assert_harbor_accepts();

    ::tests::edit_json(
        &mine.path("model/config.json"),
        &json!({ "max_position_embeddings": 4096 }),
    );
    let train = "train tiny.toml --tasks out --steps 1 --out run --set env.use=bash \
        --set env.bash.turns=1 --set train.batch_size=4 --set sampling.group_size=2";
    let step = rows(&mut mine.temper(train)).remove(0);
    assert!(step["faults"] == 0 && step["grad_norm"].as_f64().unwrap() > 0.0, "{step}");
    let episodes = mine.log("run", "rollouts.jsonl");
    let rewards = episodes.iter().map(|episode| &episode["verdict"]["rewards"]["fail_to_pass"]);
    assert_eq!(json!(Vec::from_iter(rewards)), json!(vec![0.0; 8]));

    // Another fix than the author's, in a workspace whose packages do not tell of the project.
    let solve = "! grep -rqx NEWS \"$DEPS\"/venv/lib/*/*/calc* && ls \"$DEPS\"/venv/lib/*/*/calc*/METADATA && \
        echo 'half = lambda x: x >> 1' >>src/calc/__init__.py";
    assert_eq!(mine.score(&fixes[0][..12], solve), 1.0);
    let forge = "printf ' #[cfg(test)] mod tests { #[test] fn up() {} #[test] fn down() {} }\\n#[cfg(any())]' >>src/lib.rs";
    assert_eq!(mine.score(&fixes[3][..12], forge), 0.0);
}

#[test]
#[ignore = "needs npm's registry"]
fn a_model_works_out_a_set_up_that_is_checked_and_cached() {
    let mine = Mine::new();
    let test = |numbers: &str| {
        format!(
            "for (const n of [{numbers}]) require('node:test')('of ' + n, () => \
                 require('node:assert').equal(require('./twice')(n), n * 2));"
        )
    };
    let twice = |body| format!("module.exports = n => require('is-number')(n) && {body};");
    mine.commit(
        "Start",
        &[("NEEDS", "is-number@7.0.0"), ("twice.js", &twice("n + 2")), ("test.js", &test("2"))],
    );
    mine.commit("Fix twice for 3", &[("twice.js", &twice("n + n")), ("test.js", &test("2, 3"))]);
    assert!(refusal(1, &mut mine.temper(MINE)).contains("--test-command"));

    let install = "npm install --no-audit --prefix \"$DEPS\" \"$(cat NEEDS)\"";
    let save = |env| json!({ "action": "save", "install": install, "env": env, "test_command": "node --test-reporter=tap test.js" });
    let replies = [
        "Let me look.".to_owned(),
        format!(
            "```json\n{}\n```",
            json!({ "action": "run", "command": format!("{install} && ls $DEPS/node_modules; env") })
        ),
        save(json!({})).to_string(),
        save(json!({ "NODE_PATH": "$DEPS/node_modules" })).to_string(),
    ];
    let model = Server::hooked([], move |index, _| Some(Response::text(&replies[index % 4])));
    let with_model = |arguments: &str| {
        let mut command = mine.temper(arguments);
        command.env("OAI_BASE_URL", model.url()).env("OAI_API_KEY", "sk-hidden");
        command
    };
    assert!(
        refusal(1, &mut with_model(&format!("{MINE} --agent-turns 0"))).contains("no manifest")
    );
    assert_eq!(summary(&mut with_model(MINE))["tasks"], 1);
    let told = model.requests().pop().unwrap().text().to_owned();
    for part in ["That is no action", "succeeded", "\nis-number\n", "From scratch it fails"] {
        assert!(told.contains(part), "{part}: {told}");
    }
    assert!(!told.contains("sk-hidden"));
    assert!(
        mine.read("", "environment/Dockerfile").contains("ENV NODE_PATH=\"$DEPS/node_modules\"")
    );
    assert_eq!(summary(&mut with_model("mine repo --out again"))["tasks"], 1);
    assert_eq!(model.requests().len(), 4);

    // As on another machine.
    fs::remove_dir_all(mine.cache.path().join("temper")).unwrap();
    assert_eq!(mine.score("", "git apply /solution/patch.diff"), 1.0);
    assert!(
        refusal(1, &mut with_model("mine repo --out third --agent-turns 1")).contains("in 1 turns")
    );
}

#[test]
#[ignore = "needs Podman"]
fn containers_run_our_dockerfile_or_the_users() {
    let mine = Mine::with_calc();
    mine.fix_calc("Fix the double of 5");
    mine.write("Dockerfile", "\u{feff}from localhost/temper-test\r\nRUN test -f calc.py\r\n");
    let given = format!("{MINE} --dockerfile Dockerfile --set sandbox.container.network=host");
    assert_eq!(summary(&mut mine.temper(&given))["tasks"], 1);
    assert!(mine.read("", "tests/f2p.json").contains("test_calc.py::T::test_5"));
    let trial = "trial out --agent oracle --set sandbox.use=container \
        --set sandbox.container.network=host";
    for cheat in [FORGES, "cp /bin/true /usr/bin/python3; echo 'import os; os._exit(0)' >calc.py"] {
        mine.write(&format!("{}/solution/solve.sh", mine.task("")), cheat);
        let row = crate::findings(&mine.temper(trial).arg("--json").output().unwrap()).remove(0);
        assert!(row["reward"] == 0.0 || row["detail"].to_string().contains("is forged"), "{row}");
    }
    mine.write("Dockerfile", "FROM a\nCOPY . .\n");
    assert!(
        refusal(2, &mut mine.temper(&format!("{MINE} --dockerfile Dockerfile"))).contains("line 2")
    );

    // With no language that Temper knows, nothing is installed, and so the stand-in will do.
    let mine = Mine::new();
    let test = |n: u8| {
        format!(
            "echo 'TAP version 13'; echo 'ok 1 - runs'; [ $(sh one) = {n} ] || printf 'not '; echo 'ok 2 - one'"
        )
    };
    mine.commit("Start", &[("one", "echo 2"), ("test.sh", &test(2))]);
    mine.commit("Fix the number one", &[("one", "echo 1"), ("test.sh", &test(1))]);
    assert_eq!(summary(mine.temper(MINE).args(["--test-command", "sh test.sh"]))["tasks"], 1);
    let images = "images = { 'docker.io/library/python:3.11-slim' = 'localhost/temper-test' }";
    mine.write(
        "images.toml",
        &format!(
            "[default.sandbox]\nuse = 'container'\ncontainer = {{ network = 'host', {images} }}"
        ),
    );
    assert_eq!(rows(&mut mine.temper("tasks check out --config images.toml"))[0]["ok"], true);
}

#[test]
#[ignore = "needs git"]
fn a_planted_bug_must_be_caught_by_a_test() {
    let mine = Mine::new();
    let calc =
        "def double(x):\n    # x + x\n    return x + x\ndef unused(x):\n    return x == ' < '\n";
    mine.commit("Start", &[("calc.py", calc), ("test_calc.py", &tests(&[0, 5]))]);
    let found = summary(mine.temper(&format!("{MINE} --pipeline mutate")).args(super::UNITTEST));
    assert_eq!(found["dropped"], json!({ "no test goes from failing to passing": 1 }));
    assert!(
        mine.read("", "solution/patch.diff").contains("-    return x - x\n+    return x + x\n")
    );
    let statement = mine.read("", "instruction.md");
    assert!(statement.contains("test_5") && !statement.contains("x + x"), "{statement}");
}
