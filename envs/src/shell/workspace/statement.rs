//! The files that a task's statement names. They are the agent's work, whatever else they look like.

use std::collections::BTreeSet;

use crate::data::shell::tree;

/// Every word of a statement that could be a path.
#[derive(Default)]
pub(crate) struct Names<'a>(BTreeSet<&'a str>);

impl<'a> Names<'a> {
    pub(crate) fn of(statement: &'a str) -> Self {
        let words = statement.split(|c: char| !c.is_alphanumeric() && !"._-+/~:".contains(c));
        // An address is no path, and a sentence may end after one.
        let words = words.filter(|word| !word.contains("://"));
        let paths = words.map(|word| word.trim_end_matches(['.', ':', '/']));
        Self(paths.filter(|path| !path.is_empty() && !path.starts_with('-')).collect())
    }

    /// Whether some path has a file or a folder of this name.
    pub(crate) fn has(&self, name: &str) -> bool {
        self.0.iter().flat_map(|path| path.split('/')).any(|part| part == name)
    }

    /// Those that stay within the working folder.
    pub(crate) fn relative(&self) -> impl Iterator<Item = &'a str> {
        let is_inside = |path: &&str| tree::inner_path(path).is_some() && !path.starts_with('~');
        self.0.iter().copied().filter(is_inside)
    }

    /// Those from the root, and those from the folder `home`.
    pub(crate) fn absolute(&self, home: &str) -> impl Iterator<Item = String> {
        self.0.iter().filter_map(move |path| {
            let whole =
                path.strip_prefix("~/").map_or(path.to_string(), |rest| format!("{home}/{rest}"));
            let inner = tree::inner_path(whole.strip_prefix('/')?)?;
            Some(format!("/{inner}"))
        })
    }
}

#[test]
fn paths_are_found_in_prose() {
    let names = Names::of("Put `/out/a.txt`, ~/b and /c/. See https://d/e, ../f or -g: h.py.");
    assert_eq!(Vec::from_iter(names.absolute("/root")), ["/c", "/out/a.txt", "/root/b"]);
    assert_eq!(Vec::from_iter(names.relative()), ["Put", "See", "and", "h.py", "or"]);
    assert!(names.has("a.txt") && names.has("out") && !names.has("a"));
}
