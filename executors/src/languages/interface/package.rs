//! A package that a completion may import.

/// A package to fetch. Its fields are safe in a command line, a manifest and a path.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub struct Package {
    /// Its name in the registry.
    pub name: String,
    /// The latest, if unset.
    pub version: Option<String>,
    /// What a completion imports, or the start of that up to a `/` or a `.`.
    pub import: String,
}

impl Package {
    pub(crate) fn parse(entry: &str) -> Option<Self> {
        let (import, rest) = entry.split_once('=').map_or((None, entry), |(a, b)| (Some(a), b));
        let versioned = rest.rsplit_once('@').filter(|(name, _)| !name.is_empty());
        let (name, version) = versioned.map_or((rest, None), |(a, b)| (a, Some(b.trim())));
        let (name, import) = (name.trim(), import.unwrap_or(name).trim());
        let is_plain = |text: &str| {
            text.len() <= 200
                && text.split('/').all(|part| {
                    part.starts_with(|c: char| c.is_ascii_alphanumeric())
                        && part.chars().all(|c| c.is_ascii_alphanumeric() || "._-+".contains(c))
                })
        };
        // npm's names may have a scope.
        let is_name = |text: &str| is_plain(text.strip_prefix('@').unwrap_or(text));
        (is_name(name)
            && is_name(import)
            && version.is_none_or(|v| is_plain(v) && !v.contains('/')))
        .then(|| Self {
            name: name.into(),
            version: version.map(Into::into),
            import: import.into(),
        })
    }

    /// The name, then the version after `separator` if there is one.
    pub(crate) fn pinned(&self, separator: &str) -> String {
        self.version.iter().fold(self.name.clone(), |name, version| name + separator + version)
    }

    pub(crate) fn provides(&self, import: &str) -> bool {
        let rest = import.strip_prefix(&self.import);
        rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(['/', '.']))
    }
}
