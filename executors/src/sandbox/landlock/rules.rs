//! Which files a command may touch.

use std::collections::{HashMap, HashSet};
use std::env;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, ensure};
use landlock::{
    ABI, Access, AccessFs, AccessNet, PathBeneath, PathFd, Ruleset, RulesetAttr,
    RulesetCreatedAttr, RulesetError, Scope, path_beneath_rules,
};
use rlcore::bad_input;

use crate::sandbox::process::system_paths::{SYSTEM, is_own};

/// The newest ABI that we ask for. On an older one, the seccomp filter covers the difference.
const WANTED: ABI = ABI::V6;

const ADVICE: &str = "this kernel does not offer Landlock. It needs Linux 5.13 or later, with \
    `landlock` in /sys/kernel/security/lsm (add it to the `lsm=` boot option). In a container, the \
    seccomp profile must allow the `landlock_*` calls, and the runtime must not be gVisor";

pub(super) struct Rules {
    /// The system's folders, each once, and held open to spare every workspace the search.
    folders: Vec<PathFd>,
    /// The system's files, which an update replaces, and so are found afresh.
    files: Vec<&'static Path>,
    /// The device and inode of each folder that is or holds a private one, with what it would
    /// expose and the fix.
    private: HashMap<(u64, u64), String>,
}

pub(super) fn check_kernel() -> Result<()> {
    ensure!(abi() > 0, ADVICE);
    Ok(())
}

/// The kernel's Landlock ABI, or 0 if it has none.
#[allow(unsafe_code)]
pub(super) fn abi() -> i64 {
    const VERSION: u32 = 1;
    // SAFETY: with this flag, nothing is read through the pointer.
    unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, 0_usize, 0_usize, VERSION) }.max(0)
}

/// Whether Landlock keeps a command's signals among its own processes.
pub(super) fn scopes_signals() -> bool {
    abi() >= 6
}

impl Rules {
    /// Fails if reading the system's folders would show a private one.
    pub(super) fn new(temporary: &Path) -> Result<Self> {
        let folders = [
            (
                Some(temporary.to_owned()),
                "the other workspaces",
                "Set TMPDIR to a folder elsewhere",
            ),
            (env::home_dir(), "the home folder", "Set HOME to a folder elsewhere"),
            (env::current_dir().ok(), "the working folder", "Run Temper from a folder elsewhere"),
        ];
        let mut private = HashMap::new();
        for (folder, what, fix) in folders {
            let Some(folder) = folder.and_then(|path| path.canonicalize().ok()) else { continue };
            for above in folder.ancestors().filter_map(|above| above.metadata().ok()) {
                let exposed = || format!("{what} ({}). {fix}", folder.display());
                private.entry((above.dev(), above.ino())).or_insert_with(exposed);
            }
        }
        let mut rules = Self { folders: Vec::new(), files: Vec::new(), private };
        let mut seen = HashSet::new();
        for path in SYSTEM.iter().map(Path::new).filter(|path| path.exists()) {
            rules.check(path)?;
            if !path.is_dir() {
                rules.files.push(path);
            } else if seen.insert(path.canonicalize()?) {
                rules.folders.push(PathFd::new(path)?);
            }
        }
        Ok(rules)
    }

    /// A ruleset that can read the system, and otherwise only what is named here. In a view with this
    /// `root`, it can also list every folder, and read the mount root's `/etc`.
    pub(super) fn ruleset(
        &self,
        readable: &[PathBuf],
        writable: &[PathBuf],
        root: Option<&Path>,
        online: bool,
    ) -> Result<OwnedFd> {
        let readable = || readable.iter().filter(|path| !is_own(path));
        readable().chain(writable).try_for_each(|path| self.check(path))?;
        let read = AccessFs::from_read(WANTED);
        let all = AccessFs::from_all(WANTED);
        let write = all & !(AccessFs::MakeBlock | AccessFs::MakeChar | AccessFs::MakeSock);
        let rule = |folder| Ok::<_, RulesetError>(PathBeneath::new(folder, read));
        let mut ruleset = Ruleset::default().handle_access(all)?;
        if !online {
            ruleset = ruleset.handle_access(AccessNet::from_all(WANTED))?;
        }
        let ruleset = ruleset
            .scope(Scope::from_all(WANTED))?
            .create()?
            .add_rules(self.folders.iter().map(rule))?
            .add_rules(path_beneath_rules(&self.files, read))?
            .add_rules(path_beneath_rules(readable(), read))?
            .add_rules(path_beneath_rules(root, AccessFs::ReadDir))?
            .add_rules(path_beneath_rules(root.map(|root| root.join("etc")), read))?
            .add_rules(path_beneath_rules(writable, write))?
            .add_rules(path_beneath_rules(["/dev/null"], write))?;
        Option::<OwnedFd>::from(ruleset).context(ADVICE)
    }

    /// Landlock has no rule that takes a part of a folder back. And a ruleset skips a path that
    /// cannot be opened, which suits only the system's.
    fn check(&self, path: &Path) -> Result<()> {
        let shared = path.metadata().with_context(|| format!("cannot share {}", path.display()))?;
        match self.private.get(&(shared.dev(), shared.ino())) {
            Some(what) => {
                Err(bad_input!("completions may read {}, which holds {what}", path.display()))
            }
            None => Ok(()),
        }
    }
}
