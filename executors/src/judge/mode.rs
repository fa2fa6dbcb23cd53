//! The three kinds of test, and the protocol in which a harness reports on them.

/// What the built program must do, for each kind of test.
///
/// A harness reports on stdout, in lines that start with a record separator (`\x1e`), then a word:
///
/// | Line | Meaning |
/// |---|---|
/// | `value JSON` | A call returned |
/// | `object TEXT` | A call returned what JSON cannot hold |
/// | `raised TEXT` | A call, or the tests, ended in an exception |
/// | `unloaded TEXT` | The function cannot be called at all |
/// | `failed TEXT` | An assertion did not hold |
/// | `overran TEXT` | A call ran past a limit that the tests set |
/// | `counted SECRET PASSED TOTAL` | So many of the separate tests have passed by now |
/// | `busy SECRET` | Much of the time has gone on calls from one process to another |
/// | `passed SECRET` | The tests ran to their end |
///
/// A completion may write such lines too. It gains nothing, as it has neither the expected values
/// nor the secret.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum TestMode<'a> {
    /// Run the completion as a program. The judge writes its stdin and compares its stdout.
    Script,
    /// Read a JSON list of argument lists from stdin, call a function with each, and report.
    Calls {
        /// The function.
        name: &'a str,
        /// How many arguments the first case has.
        arity: usize,
    },
    /// Run assertions, and then report `passed SECRET`. Counting them is optional.
    Asserts {
        /// Their source.
        tests: &'a str,
        /// Proves that the tests ran to their end, so the completion must not be able to read it.
        secret: u64,
    },
}
