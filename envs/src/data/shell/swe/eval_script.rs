//! The script with which SWE-bench's harness grades a row. We lay out the files ourselves, and run
//! the rest.

const START: &str = ": '>>>>> Start Test Output'";
const END: &str = ": '>>>>> End Test Output'";

pub(crate) fn write(setup: &str, tests: &str) -> String {
    format!("{setup}\n{START}\n{tests}\n{END}\n")
}

/// Its set-up and its tests, without its work with git. `None` if it marks no tests.
pub(crate) fn command(script: &str) -> Option<String> {
    let mut setup = String::new();
    let mut lines = script.lines();
    while let Some(line) = lines.next().filter(|line| *line != START) {
        let heredoc = line.split_once("<<").map(|(_, word)| word.trim().trim_matches(['\'', '"']));
        let mut statement = format!("{line}\n");
        for inside in lines.by_ref().take(if heredoc.is_some() { usize::MAX } else { 0 }) {
            statement = statement + inside + "\n";
            if Some(inside) == heredoc {
                break;
            }
        }
        if !["git ", "set ", "rm -f ", "#"].iter().any(|start| line.starts_with(start)) {
            setup += &statement;
        }
    }
    let tests = Vec::from_iter(lines.take_while(|line| *line != END)).join("\n");
    // As in the harness, a set-up that fails does not stop the tests, and its output is not read.
    let setup = format!("export PIP_RETRIES=1\n{{ :\n{setup}}} >/dev/null 2>&1");
    (!tests.trim().is_empty()).then(|| format!("{setup}\n{tests}"))
}

#[test]
fn only_the_work_with_git_is_left_out() {
    let patch = format!("git apply -v - <<'EOF_1'\n+rm x\n{START}\nEOF_1");
    let setup = format!("#!/bin/bash\nset -uxo pipefail\nexport A=1\n{patch}\npip install -e .");
    let found = command(&(write(&setup, "pytest -rA t.py") + "git checkout 1 t.py\n")).unwrap();
    assert!(
        found.ends_with("{ :\nexport A=1\npip install -e .\n} >/dev/null 2>&1\npytest -rA t.py")
    );
    assert_eq!(command("pytest"), None);
}
