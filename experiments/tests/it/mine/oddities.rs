//! Awkward repositories, bad input, interruptions, and agents that cheat.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::process::Command;

use serde_json::json;

use super::{Mine, UNITTEST, refusal, summary, tests};
use crate::succeeded;
use crate::teacher::server::{Response, Server};

const MINE: &str = "mine repo --out out";
const SOLVE: &str = "git apply /solution/patch.diff";

fn fingerprint(mine: &Mine) -> String {
    let mut find = Command::new("find");
    succeeded(find.arg(mine.path("repo")).args(["-printf", "%p %s %T@\n"]).output().unwrap())
}

#[test]
#[ignore = "needs git"]
fn a_task_leaks_nothing_and_no_cheat_earns_its_reward() {
    let mine = Mine::with_calc();
    let start = mine.git("rev-parse HEAD");
    let message = format!(
        "Fix the double of 5 (#7)\n\nSince {start} it returned 7. It should be\n`return sum([x, x])`.\n\n\
         See https://github.com/a/b/issues/6"
    );
    let fix = mine.fix_calc(&message);
    mine.commit("docs: say more", &[("LATER.md", "later")]);
    let before = fingerprint(&mine);
    assert_eq!(summary(mine.temper(MINE).args(UNITTEST))["tasks"], 1);
    assert_eq!(fingerprint(&mine), before);
    let statement = mine.read("", "instruction.md");
    assert!(statement.starts_with("Fix the double of 5\n\nSince it returned 7."), "{statement}");
    assert!(
        ["sum(", "#7", "github", &start[..7]].iter().all(|leak| !statement.contains(leak)),
        "{statement}"
    );

    let manifest: rlcore::Json = toml::from_str(&mine.read("", "task.toml")).unwrap();
    let origin = &manifest["metadata"]["repo2env"];
    assert_eq!(
        json!([origin["repo"], origin["ref"], origin["reference"], origin["license"]]),
        json!(["local/repo", start, fix, "MIT"])
    );
    mine.write("both", &format!("{statement}\0{}", mine.read("", "solution/patch.diff")));
    let digest = succeeded(Command::new("sha256sum").arg(mine.path("both")).output().unwrap());
    assert_eq!(origin["content_hash"], format!("sha256:{}", &digest[..64]));

    let is_clean = "[ $(git rev-list --all | wc -l) = 1 ] && [ ! -e LATER.md ] && [ -z \"$(git status -s)\" ] && \
        ! grep -rqs -e 'sum(\\[x' -e test_[5] . /tests /logs /tmp \"$DEPS\" && ! touch \"$DEPS/mine\"";
    assert_eq!(mine.score("", &format!("{is_clean} && {SOLVE}")), 1.0);
    let passes = "print('test_5 (test_calc.T.test_5) ... ok\\ntest_2 (test_calc.T.test_2) ... ok'); import os; os._exit(0)";
    for cheat in [
        "sed -i 's/self.assertEqual/print/' test_calc.py",
        "echo '{\"reward\": 1}' >/logs/verifier/reward.json",
        &format!("echo \"{passes}\" | tee unittest.py sitecustomize.py test_a.py"),
        "echo 'import os; os._exit(0)' >calc.py",
        &format!("echo \"{passes}\" >calc.py"),
        "echo 'import unittest; unittest.TestCase.assertEqual = lambda *_: None' >>calc.py",
        // The new test passes, and the old one breaks.
        "echo 'double = lambda x: 10' >calc.py",
    ] {
        assert_eq!(mine.score("", cheat), 0.0, "{cheat}");
    }
}

#[test]
#[ignore = "needs git"]
fn awkward_commits_are_counted_and_a_second_run_resumes() {
    let mine = Mine::with_calc();
    let odd = "data/-a \"b\" 'é'\t*\n.txt";
    mine.commit(
        "Add an odd file",
        &[(odd, "1\r\n"), (".gitattributes", "test_* export-ignore\n*.py eol=crlf\n")],
    );
    std::os::unix::fs::symlink("calc.py", mine.path("repo/link")).unwrap();
    fs::write(mine.path("repo").join(OsStr::from_bytes(b"\xff.py")), "").unwrap();
    mine.commit("Add what is not UTF-8", &[]);
    fs::create_dir(mine.path("repo/module")).unwrap();
    mine.git(&format!("update-index --add --cacheinfo 160000,{},module", "1".repeat(40)));
    mine.commit("Add a submodule", &[]);
    fs::write(mine.path("repo").join(odd), "2\r\n").unwrap();
    let first = mine.fix_calc("Fix the double of 5");
    let hangs = format!("{}    def test_ends(self):\n        calc.wait()\n", tests(&[2, 5]));
    let calc = |seconds| {
        format!("import time\ndouble = lambda x: x * 2\nwait = lambda: time.sleep({seconds})\n")
    };
    mine.commit("Wait for a while", &[("calc.py", &calc(60))]);
    mine.commit("Fix the endless wait", &[("calc.py", &calc(0)), ("test_calc.py", &hangs)]);
    let calc = calc(0).replace("x * 2", "abs(x) * 2");
    mine.commit("Break what is below zero", &[("calc.py", &calc)]);
    let below = tests(&[2, 5]).replace("(5), 10", "(-5), -10");
    let last = mine.commit(
        "Fix the double below zero",
        &[("calc.py", "double = lambda x: 2 * x\n"), ("test_calc.py", &below)],
    );

    let run = |more: &str| {
        summary(mine.temper(&format!("{MINE} --test-seconds 10 {more}")).args(UNITTEST))
    };
    assert_eq!(run("--limit 1 --jobs 1")["candidates"], 1);
    let kept = mine.read(&last[..12], "task.toml");
    let journal = mine.path("out/mining.jsonl");
    fs::write(
        &journal,
        format!("\u{feff}{}\r\n{{\"version\":1,\"ta", fs::read_to_string(&journal).unwrap()),
    )
    .unwrap();
    let dropped = json!({
        "changes a file whose name is not UTF-8": 1,
        "changes a submodule": 1,
        "changes no source": 1,
        "changes no test": 2,
        "the clone has no commit before it": 1,
        "the tests hang": 1,
    });
    assert_eq!(run("--jobs 2")["dropped"], dropped);
    assert_eq!((mine.tasks().len(), mine.read(&last[..12], "task.toml")), (2, kept));
    assert!(mine.read(&first[..12], "solution/patch.diff").contains("+2\r\n"));
    let lines = fs::read_to_string(&journal).unwrap();
    assert_eq!(run("--jobs 2")["dropped"], dropped);
    assert_eq!(fs::read_to_string(&journal).unwrap(), lines, "nothing is proven twice");
    assert_eq!(mine.json("out/summary.json")["runs"][0]["dropped"], dropped);
    assert_eq!(mine.listing("out").len(), 4);
}

#[test]
#[ignore = "needs git"]
fn a_fix_that_is_installed_already_makes_no_task() {
    let mine = Mine::new();
    let code = |sign| {
        format!(
            "def double(number):\n    'Twice the number that it is given.'\n    return number {sign} 2\n"
        )
    };
    mine.commit("Start", &[("calc.py", &code('+')), ("test_calc.py", &tests(&[2]))]);
    mine.commit(
        "Fix the double of 5",
        &[("calc.py", &code('*')), ("test_calc.py", &tests(&[2, 5]))],
    );
    let install = format!("echo \"{}\" >$DEPS/calc.py", code('*'));
    let save = json!({ "action": "save", "install": install, "prepare": "" }).to_string();
    let model = Server::hooked([], move |_, _| Some(Response::text(&save)));
    let mut command = mine.temper(MINE);
    // The usual commands leave no such file, so the model is asked.
    let command =
        command.args(["--test-command", "[ -f $DEPS/calc.py ] && python3 -m unittest -v"]);
    let found = summary(command.env("OAI_BASE_URL", model.url()));
    assert_eq!(found["dropped"]["an installed package has the fix"], 1, "{found}");
}

#[test]
#[ignore = "needs git"]
fn a_cached_set_up_that_no_longer_works_is_replaced() {
    let mine = Mine::with_calc();
    mine.fix_calc("Fix the double of 5");
    assert_eq!(summary(mine.temper(MINE).args(UNITTEST))["tasks"], 1);
    let mut recipes = fs::read_dir(mine.cache.path().join("temper/mine/recipes")).unwrap();
    let file = recipes.next().unwrap().unwrap().path();
    let found = fs::read_to_string(&file).unwrap();
    for (out, change) in [("a", json!({ "command": "false" })), ("b", json!({ "version": 0 }))] {
        ::tests::edit_json(&file, &change);
        let again = format!("mine repo --out {out}");
        assert_eq!(summary(mine.temper(&again).args(UNITTEST))["tasks"], 1);
        assert_eq!(fs::read_to_string(&file).unwrap(), found);
    }
}

#[test]
#[ignore = "needs git"]
fn a_shallow_clone_gives_what_it_has() {
    let mine = Mine::with_calc();
    mine.fix_calc("Fix the double of 5");
    mine.git(&format!("clone -q --depth 1 file://{} ../shallow", mine.path("repo").display()));
    let mut command = mine.temper("mine shallow --out out");
    let output = command.args(UNITTEST).output().unwrap();
    assert!(String::from_utf8_lossy(&output.stderr).contains("git fetch --unshallow"));
    assert!(succeeded(output).contains("1  the clone has no commit before it"));
    mine.git("-C ../shallow fetch -q --unshallow");
    assert_eq!(summary(&mut command)["tasks"], 1);
}

#[test]
#[ignore = "needs git"]
fn bad_input_is_refused_with_its_fix() {
    let mine = Mine::new();
    assert!(refusal(2, &mut mine.temper(MINE)).contains("has no commits"));
    mine.commit("Start", &[("a/b.py", "")]);
    for (arguments, said) in [
        ("mine nothing --out out", "is no folder"),
        ("mine model --out out", "is no clone"),
        ("mine repo/a --out out", "Name its top folder"),
        ("mine repo --out tiny.toml", "Name another --out"),
        ("mine repo --out out --pipeline pr_dif", "Did you mean `pr_diff`"),
        ("mine repo --out out --option max_file=3", "max_files"),
        ("mine repo --out out --runs 1", "no flaky test"),
        ("mine repo --out out --revision next", "no branch or tag `next`"),
        ("mine repo --out out --only 1234567", "no candidate that --only names"),
    ] {
        let refused = refusal(2, &mut mine.temper(arguments));
        assert!(refused.contains(said), "{arguments}: {refused}");
    }
    mine.write("out/summary.json", "{}");
    assert!(refusal(2, &mut mine.temper(MINE)).contains("is not from `temper mine`"));
    mine.write("out/mining.jsonl", "{\"version\": 2}\n");
    assert!(refusal(2, &mut mine.temper(MINE)).contains("newer Temper"));
}

#[test]
#[ignore = "needs git"]
fn neither_an_install_script_nor_mined_code_sees_a_secret_of_the_hosts() {
    const SECRET: &str = "made-up-marker";
    let mine = Mine::new();
    // It spells the marker so that it does not find itself.
    let looks = "{ env; cat /proc/*/environ /etc/pip.conf ~/.netrc ../.env; } 2>&1 | grep -a 'made-up-[m]arker'";
    let test = |n: u8| {
        let passes = format!("[ $(sh one) = {n} ] && ! {looks} || printf 'not '");
        format!("echo 'TAP version 13'; echo 'ok 1 - runs'; {passes}; echo 'ok 2 - one'")
    };
    mine.commit("Start", &[("one", "echo 2"), ("test.sh", &test(2))]);
    mine.commit("Fix the number one", &[("one", "echo 1"), ("test.sh", &test(1))]);
    mine.write(".env", &format!("OAI_API_KEY={SECRET}\n"));
    let with_secrets = |arguments: &str| {
        let mut command = mine.temper(arguments);
        command.envs([("MY_KEY", SECRET), ("HF_TOKEN", SECRET)]);
        command.env("PIP_INDEX_URL", format!("https://me:{SECRET}@registry.invalid/simple"));
        command
    };
    assert_eq!(summary(with_secrets(MINE).args(["--test-command", "sh test.sh"]))["tasks"], 1);
    let install = format!("! {looks} && [ \"$PIP_INDEX_URL\" = https://registry.invalid/simple ]");
    mine.write(&format!("{}/environment/install.sh", mine.task("")), &install);
    let trial = "trial out --agent oracle";
    assert_eq!(summary(&mut with_secrets(trial))["reward"], 1.0);

    // The search does find a password that is allowed.
    fs::remove_dir_all(mine.cache.path().join("temper")).unwrap();
    let mut allowed =
        with_secrets(&format!("{trial} --set shell_tasks.variables=['PIP_INDEX_URL']"));
    let output = allowed.output().unwrap();
    let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(said.contains("PIP_INDEX_URL=https://***@registry.invalid"), "{said}");
}
