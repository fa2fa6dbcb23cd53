//! The pipelines that come with Temper, and the filters that they share.

mod mutate;
mod pr_diff;
mod runtime;

use crate::Candidate;
use crate::pattern::pattern;

pattern!(
    CHORE,
    r"(?i)^((chore|docs?|ci|build|style|deps|tests?)(\([^)]*\))?!?:|",
    r"(revert|bump|backport|merge)\b|(prepare )?(release )?(\w+ )?v?\d+\.\d+\.\d+\b)"
);

/// The first of `filters` that applies.
fn first(filters: &[(bool, &'static str)]) -> Option<&'static str> {
    filters.iter().find(|(applies, _)| *applies).map(|(_, name)| *name)
}

fn chore(candidate: &Candidate) -> (bool, &'static str) {
    (CHORE.is_match(candidate.title.trim()), "a chore, a release or a revert")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn chores_are_known_by_their_titles() {
        for title in
            ["docs(api): x", "Revert \"Fix x\"", "Release bytes v1.12.1", "1.2.3", "Bump a"]
        {
            assert!(CHORE.is_match(title), "{title}");
        }
        for title in ["Release the lock on error", "fix: docs are cut", "Merged cells overlap"] {
            assert!(!CHORE.is_match(title), "{title}");
        }
    }
}
