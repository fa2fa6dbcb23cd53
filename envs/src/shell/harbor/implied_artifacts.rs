//! What counts as the agent's work in a task that names no artifacts, since its verifier was meant
//! to share the agent's container.

use std::path::Path;

use anyhow::Result;

use crate::data::shell::harbor::Artifact;
use crate::shell::workspace::{Names, TaskWorkspace};

/// What the verifier's programs are made of. Only a new file that the statement names goes there.
const SYSTEM: [&str; 15] = [
    "/bin",
    "/sbin",
    "/lib",
    "/lib32",
    "/lib64",
    "/usr",
    "/var/lib/dpkg",
    "/etc/alternatives",
    "/etc/ld.so.conf",
    "/etc/ld.so.conf.d",
    "/etc/ld.so.cache",
    "/etc/profile",
    "/etc/profile.d",
    "/etc/bash.bashrc",
    "/etc/passwd",
];
const CLOSED: [&str; 7] =
    ["/dev", "/proc", "/sys", "/logs", "/tests", "/solution", "/etc/ld.so.preload"];

/// A workspace's folders, as they are before the agent's turn.
pub(super) struct Layout {
    workdir: String,
    home: String,
    /// Those on `PATH`, each with all of its installation.
    programs: Vec<String>,
}

impl Layout {
    pub(super) async fn read(workspace: &TaskWorkspace, user: Option<&str>) -> Result<Self> {
        let command = workspace.command(r#"printf '%s\n' "$(pwd -P)" "$HOME" "$PATH""#, user, 60.0);
        let printed = workspace.exec(&command).await?.stdout;
        let printed = String::from_utf8_lossy(&printed);
        let mut lines = printed.lines();
        let [workdir, home, path] = [(); 3].map(|()| lines.next().unwrap_or("/").to_owned());
        let installation = |folder: &str| {
            let above = folder.trim_end_matches('/').strip_suffix("/bin");
            let is_its_own = |above: &&str| !["", &workdir, &home].contains(above);
            above.filter(is_its_own).unwrap_or(folder).to_owned()
        };
        let folders =
            path.split(':').filter(|folder| folder.starts_with('/') && *folder != workdir);
        Ok(Self { programs: folders.map(installation).collect(), workdir, home })
    }

    /// The working folder, and the other paths that `statement` names.
    pub(super) fn work(&self, statement: &str) -> Vec<Artifact> {
        let mut paths = Vec::from_iter(Names::of(statement).absolute(&self.home));
        paths.push(self.workdir.clone());
        paths.sort_unstable();
        let mut work = Vec::<Artifact>::new();
        for path in paths {
            let is_under = |folder: &str| Path::new(&path).starts_with(folder);
            let holds = |folder: &str| Path::new(folder).starts_with(&path);
            let programs = || self.programs.iter().map(String::as_str);
            if CLOSED.into_iter().any(is_under)
                || SYSTEM.into_iter().chain(CLOSED).any(holds)
                || work.iter().any(|artifact| !artifact.only_if_new && is_under(&artifact.source))
            {
                continue;
            }
            let is_among_programs = SYSTEM.into_iter().chain(programs()).any(is_under);
            // Many images work in `/usr/src/app`.
            let only_if_new = is_among_programs && path != self.workdir;
            let within = programs().filter_map(|folder| folder.strip_prefix(&format!("{path}/")));
            let kept = within.map(String::from).collect();
            work.push(Artifact::implied(path, only_if_new, kept));
        }
        work
    }
}

#[test]
fn no_program_of_the_verifiers_is_handed_over() {
    let programs = ["/app/.venv", "/opt/conda", "/usr/local"].map(String::from).into();
    let layout = Layout { workdir: "/app".into(), home: "/root".into(), programs };
    let statement = "/ /etc /etc/a.conf /app/x /opt/conda/bin/tool /usr /tests/test.sh ~/out /logs";
    let work = layout.work(statement);
    let found = Vec::from_iter(work.iter().map(|one| (&*one.source, one.only_if_new)));
    let expected = [
        ("/app", false),
        ("/etc/a.conf", false),
        ("/opt/conda/bin/tool", true),
        ("/root/out", false),
    ];
    assert_eq!(found, expected);
    assert_eq!(work[0].kept, [".venv"]);
}
