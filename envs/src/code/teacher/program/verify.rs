//! Verification by execution. A problem that fails it gives a `Dropped` error.

use anyhow::{Result, ensure};
use async_trait::async_trait;
use rlcore::compare::same_tokens;
use rlcore::{Case, Config, Execution, Executor, Status, Tests, Toolchains};

use super::draft::{ClaimedCase, Draft};
use crate::code::extract::ExtractedCode;
use crate::code::grader::Grader;
use crate::code::teacher::dedup::Tester;
use crate::code::teacher::determinism;
use crate::code::teacher::settings::Settings;
use crate::code::teacher::stats::{Reason, fault};
use crate::code::teacher::weak_tests::{self, same_input};
use crate::data::spec::CodeSpec;

/// So that a statement and its solution fit a small context, and a row of the journal stays small.
const MAX_STATEMENT_KIB: usize = 8;
const MAX_TESTS_KIB: usize = 256;
/// Shorter code may stand in a statement by chance.
const TELLING_WORDS: usize = 8;
/// A program that has run out of time this often gets no more inputs.
const MAX_TIMEOUTS: usize = 2;
/// Of another problem's cases, those that a reference is tried on.
const TRIED_CASES: usize = 8;

pub(super) struct Verifier {
    toolchains: Toolchains,
    language: String,
    grader: Grader,
    min_cases: usize,
    agreement: f64,
}

/// A draft whose reference has been run.
pub(super) struct DraftRun<'a> {
    draft: &'a Draft,
    pub reference: String,
    /// One for each different input.
    inputs: Vec<Input<'a>>,
}

struct Input<'a> {
    claim: &'a ClaimedCase,
    is_shown: bool,
    is_hidden: bool,
    /// The reference's, if it ran well and has not been contradicted.
    output: Option<String>,
}

/// A problem whose cases are those on which two solutions agree.
pub(super) struct Proven {
    pub statement: String,
    pub cases: Vec<Case>,
    pub corrected_cases: u64,
    pub dropped_cases: u64,
}

impl Verifier {
    pub fn new(config: &Config, settings: &Settings, toolchains: &Toolchains) -> Self {
        Self {
            toolchains: toolchains.clone(),
            language: settings.language.clone(),
            grader: Grader::of(config),
            min_cases: settings.min_cases.min(settings.cases),
            agreement: settings.agreement,
        }
    }

    /// All that can be shown without a second solution, which costs a request.
    pub async fn try_reference<'a>(&self, draft: &'a Draft) -> Result<DraftRun<'a>> {
        let reference = self.code(&draft.solution)?;
        let reference =
            reference.ok_or_else(|| Reason::Incomplete.because("it has no solution"))?;
        let statement = draft.statement(&[]);
        let code = weak_tests::words(&reference);
        ensure!(
            statement.len() <= MAX_STATEMENT_KIB << 10,
            Reason::TooLarge.because("its statement")
        );
        ensure!(
            code.len() < TELLING_WORDS
                || !weak_tests::contains_words(&weak_tests::words(&statement), &code),
            Reason::SolutionInStatement.because("")
        );
        let mut draft_run = DraftRun::new(draft, reference);
        let hidden = draft_run.inputs.iter().filter(|input| input.is_hidden).count();
        ensure!(hidden >= self.min_cases, Reason::TooFewCases.because(&format!("{hidden} differ")));
        let (outputs, failure) = self.outputs(&draft_run.reference, &draft_run.inputs).await?;
        draft_run.inputs.iter_mut().zip(outputs).for_each(|(input, output)| input.output = output);
        let failure = failure.map_or(String::new(), |ran| describe(&ran));
        self.prove(&draft_run, Reason::ReferenceFails, &failure)?;
        self.check_repeats(&draft_run.reference, &draft_run, &[1, 2]).await?;
        Ok(draft_run)
    }

    /// The statement for the second solver. An example that only the reference vouches for would
    /// teach it the reference's mistakes.
    pub fn first_statement(&self, draft_run: &DraftRun) -> String {
        draft_run
            .draft
            .statement(&draft_run.cases(|input| input.is_shown && self.is_as_claimed(input)))
    }

    /// The program in a reply.
    pub fn code(&self, reply: &str) -> Result<Option<String>> {
        Ok(ExtractedCode::find(&[self.executor()?], reply, None).map(|extracted| extracted.code))
    }

    /// What both solutions agree on; `None` if `second` is no program at all.
    pub async fn compare(
        &self,
        draft_run: &mut DraftRun<'_>,
        second: &str,
    ) -> Result<Option<Proven>> {
        let (outputs, failure) = self.outputs(second, &draft_run.inputs).await?;
        if failure.is_some_and(|ran| ran.status == Status::CompileError) {
            return Ok(None);
        }
        let mut agreed = 0;
        let mut answered = 0;
        let all = draft_run.inputs.len();
        for (input, output) in draft_run.inputs.iter_mut().zip(outputs) {
            // The second is told to refuse a bad input, which speaks against neither.
            answered += usize::from(output.is_some());
            if self.same(&input.output, &output) {
                agreed += 1;
                continue;
            }
            let is_outvoted = self.same(&output, &input.claim.output);
            ensure!(!is_outvoted, Reason::WrongReference.because(&input.claim.input));
            input.output = None;
        }
        let detail = format!("the second takes {answered} of {all} inputs, and agrees on {agreed}");
        let is_enough = agreed as f64 >= self.agreement * answered as f64;
        ensure!(is_enough, Reason::Disagreement.because(&detail));
        let proven = self.prove(draft_run, Reason::Disagreement, &detail)?;
        let description = weak_tests::words(&draft_run.draft.description);
        for Input { claim, .. } in
            draft_run.inputs.iter().filter(|input| !self.is_as_claimed(input))
        {
            let is_revealed = weak_tests::reveals(
                &description,
                &claim.input,
                claim.output.as_deref().unwrap_or(""),
            );
            ensure!(!is_revealed, Reason::WrongExample.because(&claim.input));
        }
        self.check_repeats(second, draft_run, &[3]).await?;
        Ok(Some(proven))
    }

    /// The problem with the outputs that stand. If they are too few, it is dropped for `reason`.
    fn prove(&self, draft_run: &DraftRun, reason: Reason, detail: &str) -> Result<Proven> {
        let (shown, cases) =
            (draft_run.cases(|one| one.is_shown), draft_run.cases(|one| one.is_hidden));
        ensure!(cases.len() >= self.min_cases, reason.because(detail));
        let statement = draft_run.draft.statement(&shown);
        let bytes: usize = cases.iter().map(|case| case.input.len() + case.output.len()).sum();
        ensure!(
            statement.len() <= MAX_STATEMENT_KIB << 10 && bytes <= MAX_TESTS_KIB << 10,
            Reason::TooLarge.because("its cases")
        );
        weak_tests::check(&statement, &shown, &cases, self.grader.float_tolerance)?;
        let kept = || draft_run.inputs.iter().filter(|input| input.output.is_some());
        let corrected_cases = kept().filter(|input| !self.is_as_claimed(input)).count() as u64;
        let dropped_cases = (draft_run.inputs.len() - kept().count()) as u64;
        Ok(Proven { statement, cases, corrected_cases, dropped_cases })
    }

    async fn check_repeats(
        &self,
        code: &str,
        draft_run: &DraftRun<'_>,
        seeds: &[u16],
    ) -> Result<()> {
        let tests = Tests::Stdio(draft_run.cases(|_| true));
        let runs = Vec::from_iter(seeds.iter().map(|seed| (code, *seed)));
        determinism::check(&self.toolchains, self.executor()?, &self.grader, &runs, &tests).await
    }

    /// What `code` prints for each input on which it runs well, and its first run that does not.
    async fn outputs(
        &self,
        code: &str,
        inputs: &[Input<'_>],
    ) -> Result<(Vec<Option<String>>, Option<Execution>)> {
        let (mut outputs, mut failure, mut timeouts) = (Vec::new(), None, 0);
        for input in inputs {
            let ran = self.exec(code, &input.claim.input).await?;
            let status = ran.status;
            outputs.push((status == Status::Ok).then(|| ran.stdout.clone()));
            failure = failure.or((status != Status::Ok).then_some(ran));
            timeouts += usize::from(status == Status::Timeout);
            if status == Status::CompileError || timeouts == MAX_TIMEOUTS {
                break;
            }
        }
        outputs.resize(inputs.len(), None);
        Ok((outputs, failure))
    }

    /// In half the time that a completion gets, so that a right completion is never near the limit.
    async fn exec(&self, code: &str, input: &str) -> Result<Execution> {
        let mut limits = self.grader.limits.clone();
        limits.seconds /= 2.0;
        let ran = self.executor()?.exec(self.toolchains.sandbox(), code, input.as_bytes(), &limits);
        Ok(ran.await.map_err(fault)?)
    }

    fn executor(&self) -> Result<&dyn Executor> {
        self.toolchains.executor(&self.language)
    }

    fn is_as_claimed(&self, input: &Input) -> bool {
        self.same(&input.output, &input.claim.output)
    }

    fn same(&self, expected: &Option<String>, found: &Option<String>) -> bool {
        let both = expected.as_ref().zip(found.as_ref());
        both.is_some_and(|(a, b)| same_tokens(a, b.as_bytes(), self.grader.float_tolerance))
    }
}

#[async_trait]
impl Tester for Verifier {
    async fn solves(&self, code: &str, known: &CodeSpec) -> Result<Option<bool>> {
        let CodeSpec { tests: Tests::Stdio(cases), checker: None, .. } = known else {
            return Ok(None);
        };
        for case in cases.iter().take(TRIED_CASES) {
            let ran = self.exec(code, &case.input).await?;
            if ran.status != Status::Ok {
                return Ok(None);
            } else if !same_tokens(&case.output, ran.stdout.as_bytes(), self.grader.float_tolerance)
            {
                return Ok(Some(false));
            }
        }
        Ok(Some(true))
    }
}

impl<'a> DraftRun<'a> {
    fn new(draft: &'a Draft, reference: String) -> Self {
        let mut inputs = Vec::<Input>::new();
        for claim in draft.examples.iter().chain(&draft.tests) {
            let is_in =
                |list: &[ClaimedCase]| list.iter().any(|one| same_input(&one.input, &claim.input));
            if inputs.iter().all(|known| !same_input(&known.claim.input, &claim.input)) {
                let (is_shown, is_hidden) = (is_in(&draft.examples), is_in(&draft.tests));
                inputs.push(Input { claim, is_shown, is_hidden, output: None });
            }
        }
        Self { draft, reference, inputs }
    }

    fn cases(&self, wanted: impl Fn(&Input) -> bool) -> Vec<Case> {
        let inputs = self.inputs.iter().filter(|input| wanted(input));
        inputs.filter_map(|one| Some(Case::new(&one.claim.input, one.output.as_ref()?))).collect()
    }
}

fn describe(ran: &Execution) -> String {
    let last = ran.stderr.trim_end().lines().last();
    last.map_or_else(|| format!("{:?}", ran.status), Into::into)
}
