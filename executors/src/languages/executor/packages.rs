//! Which packages a completion may have, and fetching them.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, anyhow, bail};
use rlcore::{bad_input, ensure_input};
use serde::{Deserialize, Serialize};

use crate::languages::interface::{Builder, Language, Package, cache};
use crate::sync::lock;

/// The most packages that one completion is given.
const MAX_PACKAGES: usize = 16;
/// A fetch that failed is not tried again for this long, or every completion would wait for it.
const RETRY_PAUSE: Duration = Duration::from_secs(30);

/// The `executors.LANGUAGE.packages` table.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Packages {
    /// Which imports are provided.
    pub policy: PackagePolicy,
    /// Further packages, each as `[IMPORT=]NAME[@VERSION]`, such as `yaml=PyYAML@6.0.2`.
    pub allow: Vec<String>,
    /// An index, proxy or feed, in place of the one that the package manager is set to use.
    pub registry: Option<String>,
}

/// The `executors.LANGUAGE.packages.policy` key.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum PackagePolicy {
    /// The language's common packages, and those in `allow`.
    #[default]
    Common,
    /// Only those in `allow`.
    Listed,
    /// Whatever the registry has.
    Any,
}

pub(super) struct PackageResolver {
    /// Later ones win.
    allowed: Vec<Package>,
    any: bool,
    failures: Mutex<HashMap<PathBuf, (Instant, String)>>,
    /// The sets of packages that have been provided.
    sets: Mutex<BTreeSet<Vec<Package>>>,
    /// Imports that the registry was seen not to have.
    absent: Mutex<BTreeSet<String>>,
}

#[derive(Default)]
pub(super) struct ResolvedPackages {
    pub(super) folder: Option<PathBuf>,
    /// The imports that it lacks.
    pub(super) refused: Vec<String>,
}

impl Packages {
    pub(crate) fn check(&self) -> Result<()> {
        for entry in &self.allow {
            ensure_input!(
                Package::parse(entry).is_some(),
                "`packages.allow` holds `{entry}`, but each must be NAME, NAME@VERSION or IMPORT=NAME"
            );
        }
        Ok(())
    }
}

impl PackageResolver {
    pub(super) fn new(settings: &Packages, common: &[&str]) -> Self {
        let common = common.iter().copied().filter(|_| settings.policy != PackagePolicy::Listed);
        let entries = common.chain(settings.allow.iter().map(String::as_str));
        Self {
            allowed: entries.filter_map(Package::parse).collect(),
            any: settings.policy == PackagePolicy::Any,
            failures: Mutex::default(),
            sets: Mutex::default(),
            absent: Mutex::default(),
        }
    }

    /// An environment with those of `imports` that are allowed, at the versions in `pins`. An
    /// error is ours, or the registry's.
    pub(super) async fn provide<L: Language>(
        &self,
        language: &L,
        builder: &Builder<'_>,
        imports: BTreeSet<String>,
        pins: &[String],
    ) -> Result<ResolvedPackages> {
        let pin = |text: &String| {
            Package::parse(text)
                .ok_or_else(|| bad_input!("`packages`: `{text}` is not NAME@VERSION"))
        };
        let pins = pins.iter().map(pin).collect::<Result<Vec<_>>>()?;
        let mut wanted = BTreeSet::new();
        let mut resolved = ResolvedPackages::default();
        for (index, import) in imports.into_iter().enumerate() {
            let package = match self.allowed.iter().rfind(|package| package.provides(&import)) {
                Some(listed) => Some(listed.clone()),
                None if self.any && index < MAX_PACKAGES => {
                    self.unlisted(language, builder, &import).await?
                }
                None => None,
            };
            let Some(mut package) = package else {
                resolved.refused.push(import);
                continue;
            };
            if let Some(pin) = pins.iter().find(|pin| pin.name == package.name) {
                package.version.clone_from(&pin.version);
            }
            wanted.insert(package);
        }
        if !wanted.is_empty() {
            let wanted: Vec<_> = wanted.into_iter().take(MAX_PACKAGES).collect();
            // Otherwise completions could fill the disk with every subset.
            let has_all = |set: &&Vec<Package>| wanted.iter().all(|package| set.contains(package));
            let known = lock(&self.sets).iter().find(has_all).cloned();
            let set = known.unwrap_or(wanted);
            resolved.folder = Some(self.environment(language, builder, &set).await?);
            lock(&self.sets).insert(set);
        }
        Ok(resolved)
    }

    /// The package of an import's own name, if the registry has one that installs.
    ///
    /// Package managers word an outage much like an unknown name. So a package counts as absent
    /// only if it fails both before and after a common one has been fetched afresh.
    async fn unlisted<L: Language>(
        &self,
        language: &L,
        builder: &Builder<'_>,
        import: &str,
    ) -> Result<Option<Package>> {
        let known = Package::parse(import).filter(|package| package.name == import);
        let Some(package) = known.filter(|_| !lock(&self.absent).contains(import)) else {
            return Ok(None);
        };
        let alone = std::slice::from_ref(&package);
        if self.environment(language, builder, alone).await.is_ok() {
            return Ok(Some(package));
        }
        let witness = std::slice::from_ref(self.allowed.first().context("no package is listed")?);
        let scratch = tempfile::tempdir()?;
        language
            .fetch(builder, witness, scratch.path())
            .await
            .context("the registry is out of reach")?;
        lock(&self.failures).remove(&folder(builder, alone));
        if self.environment(language, builder, alone).await.is_ok() {
            return Ok(Some(package));
        }
        lock(&self.absent).insert(import.into());
        Ok(None)
    }

    async fn environment<L: Language>(
        &self,
        language: &L,
        builder: &Builder<'_>,
        packages: &[Package],
    ) -> Result<PathBuf> {
        let folder = folder(builder, packages);
        let names: Vec<_> = packages.iter().map(|package| package.pinned("@")).collect();
        let fetch = async {
            if let Some((_, error)) =
                lock(&self.failures).get(&folder).filter(|(at, _)| at.elapsed() < RETRY_PAUSE)
            {
                bail!("{error}");
            }
            tracing::info!("fetching {} for {}", names.join(", "), L::NAMES[0]);
            fetch_or_copy(language, builder, packages, &folder).await.inspect_err(|error| {
                lock(&self.failures).insert(folder.clone(), (Instant::now(), format!("{error:#}")));
            })
        };
        cache::fill(&folder, fetch)
            .await
            .with_context(|| format!("cannot fetch {}", names.join(", ")))?;
        Ok(folder)
    }
}

/// With no network, what is installed stands in for the default registry. That holds only for common
/// packages, since any other may be the user's private code.
async fn fetch_or_copy<L: Language>(
    language: &L,
    builder: &Builder<'_>,
    packages: &[Package],
    folder: &Path,
) -> Result<()> {
    let Err(failure) = language.fetch(builder, packages, folder).await else { return Ok(()) };
    let common = Vec::from_iter(L::COMMON_PACKAGES.iter().copied().filter_map(Package::parse));
    let is_common = |package: &Package| common.iter().any(|one| one.name == package.name);
    if builder.registry.is_some() || !packages.iter().all(is_common) {
        return Err(failure);
    }
    let copied = language.copy_installed(builder, packages, folder).await;
    copied.map_err(|error| anyhow!("{failure:#}\nNor can an installed copy serve: {error:#}"))?;
    tracing::warn!("the registry is out of reach, so completions get the installed packages");
    Ok(())
}

fn folder(builder: &Builder, packages: &[Package]) -> PathBuf {
    builder
        .cache_folder("packages", &[&format!("{packages:?}"), builder.registry.unwrap_or_default()])
}
