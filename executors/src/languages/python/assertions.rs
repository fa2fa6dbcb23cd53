//! What the harness is told about a task's assertions.

use std::path::Path;

use anyhow::Result;

use super::{Bundle, Python};
use crate::languages::interface::{BuildSteps, Builder, Submission, cache, reading, variables};
use crate::syntax::is_word_char;

/// Tests with one of these words are run by pytest itself, which takes a tenth of a second to load.
#[rustfmt::skip]
const PYTEST_WORDS: &[&str] = &[
    "pytest", "capsys", "capfd", "caplog", "monkeypatch", "recwarn", "tmp_path", "tmp_path_factory",
    "tmpdir", "setup_module", "setup_function", "setup_class", "setup_method", "teardown_module",
    "teardown_function", "teardown_class", "teardown_method",
];

/// How the tests of an EvalPlus task start.
const EVALPLUS: &str = "import temper_evalplus\n";

pub(super) fn need_pytest(tests: &str) -> bool {
    let is_fixture_user = tests.contains("def test") && !tests.contains("TestCase");
    (is_fixture_user || tests.contains("pytest"))
        && words(tests).any(|word| PYTEST_WORDS.contains(&word))
}

impl Python {
    /// The harness's stdin. `given` is what the starter has before its function.
    pub(super) async fn request(
        &self,
        builder: &Builder<'_>,
        submission: &Submission<'_>,
        given: &str,
        secret: u64,
    ) -> Result<String> {
        let tests = submission.tests();
        let runner = if need_pytest(tests) { "pytest" } else { "plain" };
        let head = format!("{secret} {runner} {}", submission.entry_point.unwrap_or_default());
        if tests.starts_with(EVALPLUS) {
            let record = self.record(builder, submission).await?;
            return Ok(format!("{head}\n{EVALPLUS}temper_evalplus.RECORD = {record:?}\n{tests}"));
        }
        Ok(format!("{head}\n{}{tests}", helpers(given, tests)))
    }

    /// What an EvalPlus task's reference gives. No completion can read the folder that keeps it.
    async fn record(&self, builder: &Builder<'_>, submission: &Submission<'_>) -> Result<String> {
        let harness = self.bundles(builder).await?;
        let seed = submission.seed.to_string();
        let key = [&harness.to_string_lossy(), seed.as_str(), submission.tests()];
        let folder = builder.cache_folder("reference", &key);
        let file = folder.join("record");
        let run = async {
            let readable = self.readable.iter().chain([&harness]).map(AsRef::<Path>::as_ref);
            let steps = BuildSteps {
                commands: vec![self.harness_argv(&harness, Bundle::Reference)],
                env: variables([("PYTHONHASHSEED", &seed)]),
                spec: reading(readable),
                stdin: submission.tests().into(),
                ..BuildSteps::default()
            };
            Ok(std::fs::write(&file, builder.prepare(steps, None).await?)?)
        };
        cache::fill(&folder, run).await?;
        Ok(std::fs::read_to_string(file)?)
    }
}

/// `given`, if the tests use one of its functions. They get their own, which no completion can
/// replace.
fn helpers<'a>(given: &'a str, tests: &str) -> &'a str {
    let mut names = given.lines().filter_map(|line| line.strip_prefix("def ")?.split('(').next());
    if names.any(|name| words(tests).any(|word| word == name.trim())) { given } else { "" }
}

fn words(code: &str) -> impl Iterator<Item = &str> {
    code.split(|c| !is_word_char(c))
}
