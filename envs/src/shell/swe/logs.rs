//! Which tests a runner's log shows passing: pytest's, unittest's and Django's, or SymPy's.

use std::collections::BTreeMap;

use crate::data::text::without_ansi_colours;

/// The worst that was said of each test, so that a printed "PASSED" hides no failure.
#[derive(Default)]
pub(super) struct Log(BTreeMap<String, TestStatus>);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum TestStatus {
    Passed,
    /// The code under test can ask pytest for this.
    ExpectedFailure,
    Skipped,
    Failed,
}

impl Log {
    pub(super) fn read(text: &str) -> Self {
        let mut log = Self::default();
        let text = without_ansi_colours(text);
        let (mut previous, mut running) = ("", Vec::new());
        for line in text.lines().map(str::trim) {
            log.pytest(line);
            log.sympy(line);
            log.unittest(line, previous, &mut running);
            previous = line;
        }
        log
    }

    pub(super) fn passes(&self, id: &str) -> bool {
        self.status(id) == Some(TestStatus::Passed)
    }

    pub(super) fn fails(&self, id: &str) -> bool {
        self.status(id) == Some(TestStatus::Failed)
    }

    /// Whether it passed, or failed as it is marked to.
    pub(super) fn passes_or_xfails(&self, id: &str) -> bool {
        self.status(id).is_some_and(|status| status <= TestStatus::ExpectedFailure)
    }

    /// Whether a test whose id holds `name` failed, and none passed.
    pub(super) fn only_fails(&self, name: &str) -> bool {
        let statuses =
            || self.0.iter().filter(|(id, _)| id.contains(name)).map(|(_, status)| *status);
        statuses().any(|status| status == TestStatus::Failed)
            && statuses().all(|status| status != TestStatus::Passed)
    }

    pub(super) fn has_failure(&self) -> bool {
        self.0.values().any(|status| *status == TestStatus::Failed)
    }

    /// pytest may follow an id with a message, and the datasets cut some ids inside their `[`.
    fn status(&self, id: &str) -> Option<TestStatus> {
        let is_pytests = id.contains("::");
        let is_cut = is_pytests && id.matches('[').count() > id.matches(']').count();
        let longer = self.0.range(id.to_owned()..);
        let rests = longer.map_while(|(name, status)| Some((name.strip_prefix(id)?, *status)));
        let is_same = |rest: &str| rest.is_empty() || is_cut || is_pytests && rest.starts_with(' ');
        rests.filter(|(rest, _)| is_same(rest)).map(|(_, status)| status).max()
    }

    fn note(&mut self, name: &str, status: TestStatus) {
        let worst = self.0.entry(name.into()).or_insert(status);
        *worst = status.max(*worst);
    }

    /// `PASSED ID` in the summary of `-rA`, or `ID PASSED [ 50%]` with `-v`.
    fn pytest(&mut self, line: &str) {
        const WORDS: [(&str, TestStatus); 6] = [
            ("PASSED", TestStatus::Passed),
            ("XPASS", TestStatus::Passed),
            ("XFAIL", TestStatus::ExpectedFailure),
            ("SKIPPED", TestStatus::Skipped),
            ("FAILED", TestStatus::Failed),
            ("ERROR", TestStatus::Failed),
        ];
        let found = WORDS.iter().find_map(|(word, status)| {
            Some((line.strip_prefix(word)?.strip_prefix(' ')?, *status))
        });
        let found = found.or_else(|| {
            WORDS.iter().filter(|_| line.contains("::")).find_map(|(word, status)| {
                Some((line.rsplit_once(word)?.0.strip_suffix(' ')?, *status))
            })
        });
        let Some((name, status)) = found else { return };
        self.note(name, status);
        // R2E-Gym's ids have no file, and we start them with `::`.
        if let Some((_, within)) = name.split_once("::") {
            self.note(&format!("::{}", within.replace("::", ".")), status);
        }
        // SWE-bench's lists spell these ids in ways of their own.
        self.note(&name.replace("MouseButton.LEFT", "1").replace("MouseButton.RIGHT", "3"), status);
        if let Some((test, path)) = name.split_once("[/") {
            self.note(&format!("{test}[/{}", path.rsplit('/').next().unwrap_or(path)), status);
        }
        self.note(&Vec::from_iter(name.split_whitespace()).join(" "), status);
    }

    /// `test_name ok`, and on a file's last test a summary such as `[OK]`.
    fn sympy(&mut self, line: &str) {
        let line = line.trim_end_matches("[OK]").trim_end_matches("[FAIL]");
        let mut words = line.split_whitespace();
        let Some(name) = words.next().filter(|name| name.starts_with("test_")) else { return };
        match words.next_back().filter(|_| !line.contains(" ... ")) {
            Some("ok") => self.note(name, TestStatus::Passed),
            Some("F" | "E") => self.note(name, TestStatus::Failed),
            _ => {}
        }
    }

    /// `test_name (module.Class) ... ok`. A docstring's first line may stand before the dots, on a
    /// line of its own, and what the test prints may come before the result.
    fn unittest(&mut self, line: &str, previous: &str, running: &mut Vec<String>) {
        if let Some(name) = line.strip_prefix("FAIL: ").or(line.strip_prefix("ERROR: ")) {
            let name = name.split_inclusive(')').next().unwrap_or(name);
            return spellings(name).for_each(|name| self.note(&name, TestStatus::Failed));
        }
        let started =
            line.rsplit_once(" ... ").or(line.strip_suffix(" ...").map(|name| (name, "")));
        if let Some((name, _)) = started {
            // A test whose subtest fails gets no result, so the next starts on its line.
            let last = name.rsplit(" ... ").next().unwrap_or(name);
            let above = Some(previous).filter(|above| above.ends_with(')') && !last.ends_with(')'));
            let above = above.and_then(|above| above.rsplit(" ... ").next());
            *running = [name, last].into_iter().chain(above).flat_map(spellings).collect();
        }
        let status = match started.map_or(line, |(_, result)| result.trim()) {
            "ok" | "OK" if started.is_some() => TestStatus::Passed,
            "ok" => TestStatus::Passed,
            "expected failure" => TestStatus::ExpectedFailure,
            "FAIL" | "ERROR" | "unexpected success" => TestStatus::Failed,
            result if result.starts_with("skipped") => TestStatus::Skipped,
            _ => return,
        };
        running.drain(..).for_each(|name| self.note(&name, status));
    }
}

/// Since Python 3.11, `test_a (module.Class)` is `test_a (module.Class.test_a)`.
fn spellings(name: &str) -> impl Iterator<Item = String> {
    let short = name.split_once(" (").and_then(|(method, path)| {
        Some(format!("{method} ({})", path.strip_suffix(&format!(".{method})"))?))
    });
    [name.to_owned()].into_iter().chain(short)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn check(log: &str, passing: &[&str], others: &[&str]) {
        let log = Log::read(log);
        passing.iter().for_each(|id| assert!(log.passes(id), "{id}"));
        others.iter().for_each(|id| assert!(!log.passes(id), "{id}"));
    }

    #[test]
    fn pytests_log() {
        let log = "t.py::verbose PASSED [ 10%]\nPASSED t.py::forged\n\x1b[32mPASSED\x1b[0m t.py::a\n\
            PASSED t.py::cut[x y]\nPASSED t.py::mixed[x y]\nPASSED t.py::path[/tmp/a/b.py]\n\
            XFAIL t.py::known - why\nFAILED t.py::mixed[x z] - no\nFAILED t.py::a_longer\n\
            FAILED t.py::forged - assert 1 == 2\nPASSED t.py::torn\nERROR t.py::torn - teardown";
        let passing = ["t.py::verbose", "t.py::a", "t.py::cut[x", "t.py::path[/b.py]"];
        let others = ["t.py::forged", "t.py::mixed[x", "t.py::known", "t.py::torn", "t.py::cut"];
        check(log, &passing, &others);
        assert!(Log::read(log).passes_or_xfails("t.py::known"));
    }

    #[test]
    fn unittests_log() {
        let log = "test_a (m.C) ... ok\ntest_b (m.C.test_b)\nIts docstring. ... ok\n\
            test_c (m.C) ... noise\nok\ntest_d (m.C) ... skipped 'no'\n\
            test_e (m.C) ... test_f (m.C) ... ok\ntest_g (m.C) ... ok\nFAIL\ntest_h (m.C) ... \n\
            FAIL: test_e (m.C) (i=1)\nFAIL: test_g (m.C.test_g)\nOK";
        let passing =
            ["test_a (m.C)", "test_b (m.C)", "Its docstring.", "test_c (m.C)", "test_f (m.C)"];
        check(log, &passing, &["test_d (m.C)", "test_e (m.C)", "test_g (m.C)", "test_h (m.C)"]);
    }

    #[test]
    fn sympys_log() {
        let log = "sympy/core/tests/test_x.py[4]\ntest_a ok\ntest_b F\ntest_c f\ntest_d ok  [FAIL]";
        check(log, &["test_a", "test_d"], &["test_b", "test_c"]);
    }
}
