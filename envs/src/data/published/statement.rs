//! What a problem's statement says about how it must be judged.

use std::sync::LazyLock;

use regex::bytes::{Regex, RegexBuilder};

static SEVERAL_ANSWERS: LazyLock<Regex> = LazyLock::new(|| {
    let verb = "(print|output|return|find|display|give|choose|write|report|provide)";
    any_of(&[
        "\\b(print|output|return|find|display|report) (out )?any( one)?([.,;]| of\\b| such\\b| that\\b\
         | which\\b| (valid|possible|correct|suitable|optimal|answer|solution|way))",
        &format!(
            "(multiple|several|many|more than one) [^.]{{0,120}}\\b({verb} (out )?(any|either)\\b\
             |any (one )?of them)"
        ),
        &format!("\\b{verb}\\b[^.]{{0,80}} in (any|arbitrary|an arbitrary) order"),
        "(multiple|several|many) (possible |valid |correct )?(answers|solutions)[^.]{0,80}\\bany\\b",
        "\\bany [^.]{0,60}(will be|is|are) (accepted|acceptable|considered correct)",
    ])
});

static ANY_CASE: LazyLock<Regex> = LazyLock::new(|| {
    any_of(&[
        "\\b(print|output|written|answer)[^.]{0,80} in (any|either|an arbitrary|arbitrary) \
         (letter )?(case|register)\\b",
        "(output|answer|checker|judge) is case[- ]insensitive",
        "\\b(may|can) (print|output)[^.]{0,60} (upper|lower) ?-?(case )?or (in )?(upper|lower)",
    ])
});

/// As in "if there are multiple answers, print any".
pub(super) fn allows_several_answers(statement: &str) -> bool {
    SEVERAL_ANSWERS.is_match(&plain(statement))
}

/// As in "you can print each letter in any case".
pub(super) fn allows_any_case(statement: &str) -> bool {
    ANY_CASE.is_match(&plain(statement))
}

fn any_of(patterns: &[&str]) -> Regex {
    RegexBuilder::new(&patterns.join("|")).unicode(false).build().expect("the patterns are valid")
}

/// In lower case, on one line, and without Markdown's emphasis.
fn plain(statement: &str) -> Vec<u8> {
    let mut plain = Vec::new();
    for word in statement.split_whitespace() {
        plain.extend(word.trim_matches('*').bytes().map(|byte| byte.to_ascii_lowercase()));
        plain.push(b' ');
    }
    plain
}
