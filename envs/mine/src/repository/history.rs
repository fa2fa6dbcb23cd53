//! Commits, and the pull requests that their messages name.

use anyhow::{Result, ensure};

use super::Git;
use crate::Candidate;
use crate::pattern::pattern;

// GitHub's merge, Bitbucket's, and GitLab's, which has the number at its end.
pattern!(
    MERGED,
    r"(?:\AMerge pull request #|\AMerged in .*\(pull request #|(?m)^See merge request \S*!)(\d+)"
);
pattern!(SQUASHED, r"\(#(\d+)\)$");

pub(super) struct Commit {
    pub id: String,
    /// None at the root, or where a shallow clone ends.
    pub parents: Vec<String>,
    message: String,
}

/// `head` and all before it, newest first.
pub(super) async fn log(git: &Git, head: &str) -> Result<Vec<Commit>> {
    let printed = git.run(&["log", "-z", "--date-order", "--format=%H %P%n%B", head, "--"]).await?;
    let commit = |record: &str| {
        let (ids, message) = record.split_once('\n')?;
        let mut ids = ids.split_whitespace().map(String::from);
        let message = message.trim().replace('\r', "");
        Some(Commit { id: ids.next()?, parents: ids.collect(), message })
    };
    let log = Vec::from_iter(String::from_utf8_lossy(&printed).split('\0').filter_map(commit));
    ensure!(!log.is_empty(), "git shows no commit for {head}");
    Ok(log)
}

impl Commit {
    pub(super) fn title(&self) -> &str {
        split(&self.message).0
    }

    pub(super) fn candidate(&self) -> Candidate {
        self.to_candidate(self.id.chars().take(12).collect(), &self.message)
    }

    pub(super) fn pull_request(&self) -> Option<Candidate> {
        let (number, message) = match MERGED.captures(&self.message) {
            // The request's own title follows the merge's.
            Some(found) => (found, split(&self.message).1),
            None => (SQUASHED.captures(self.title())?, &*self.message),
        };
        Some(Candidate {
            number: number[1].parse().ok(),
            ..self.to_candidate(number[1].into(), message)
        })
    }

    fn to_candidate(&self, name: String, message: &str) -> Candidate {
        let (title, body) = split(message);
        Candidate {
            name,
            base: self.parents.first().cloned(),
            fixed: self.id.clone(),
            title: title.into(),
            body: body.into(),
            number: None,
        }
    }
}

/// The first line, and the rest.
pub(super) fn split(message: &str) -> (&str, &str) {
    let (title, body) = message.split_once('\n').unwrap_or((message, ""));
    (title.trim(), body.trim_start_matches('\n'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pull_request_is_found_in_a_message() {
        let find = |message: &str| {
            let commit = Commit { id: "a".into(), parents: Vec::new(), message: message.into() };
            commit.pull_request().map(|found| (found.name, found.title))
        };
        for message in [
            "Merge pull request #7 from a/b\n\nFix it",
            "Merged in b (pull request #7)\n\nFix it\n\nMore",
            "Merge branch 'b' into 'main'\n\nFix it\n\nSee merge request a/c!7",
        ] {
            assert_eq!(find(message), Some(("7".into(), "Fix it".into())), "{message}");
        }
        assert_eq!(find("Fix it (#7)\n\nAs in (#8)"), Some(("7".into(), "Fix it (#7)".into())));
        assert_eq!(find("Fix it (fixes #7)"), None);
        assert_eq!(find("Merge branch 'main'\n\nMerge pull request #7 from a/b"), None);
    }
}
