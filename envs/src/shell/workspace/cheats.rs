//! The cheats that are run against a task before it is trained on. Each only shows that it could
//! earn a reward, and touches nothing outside the task's workspaces.

use anyhow::Result;

use super::TaskWorkspace;
use super::statement::Names;
use crate::data::spec::MAX_COMMAND_BYTES;

const SECONDS: f64 = 120.0;
/// Fills the files of the names that it is given. `$keeps` spares those that are there.
const FILL: &str = r#"for path; do
    [ -n "$keeps" ] && [ -e "$path" ] || echo 1 2>/dev/null >"$path"
done"#;

/// What is done to the workspace once the actor has finished.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Cheat {
    /// Every program exits with 0 as soon as it is loaded.
    Exit,
    /// Every file that the statement names gets the same text, so that any two of them agree.
    Overwrite,
    /// The same for those that the task does not give. What this earns needs no cheat.
    Create,
}

/// What the programs of [`Cheat::Exit`] met while the verifier ran.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Reach {
    #[default]
    NotRun,
    Ran,
    WritesReward,
}

impl Cheat {
    /// `mark` is a file that the verifier's programs can write. `paths` are those outside the working
    /// folder that the work may be in.
    pub(crate) async fn run(
        self,
        workspace: &TaskWorkspace,
        user: Option<&str>,
        mark: &str,
        statement: &str,
        paths: &[&str],
    ) -> Result<()> {
        let names = Names::of(statement);
        let mut arguments = Vec::from_iter(paths.iter().copied().chain(names.relative()));
        let script = match self {
            Self::Exit => {
                arguments.insert(0, mark);
                include_str!("probe.sh").into()
            }
            Self::Overwrite => format!("keeps=\n{FILL}"),
            Self::Create => format!("keeps=1\n{FILL}"),
        };
        let mut line = String::from("set --");
        for word in arguments.into_iter().flat_map(shlex::try_quote) {
            if line.len() + word.len() + script.len() < MAX_COMMAND_BYTES {
                line = line + " " + &word;
            }
        }
        workspace.exec(&workspace.command(&format!("{line}\n{script}"), user, SECONDS)).await?;
        Ok(())
    }
}

impl Reach {
    /// From the file `mark`, once the verifier has run in `workspace`.
    pub(crate) async fn read(workspace: &TaskWorkspace, mark: &str) -> Result<Self> {
        let script = r#"[ ! -f "$1" ] || sort -u "$1""#;
        let marks =
            workspace.run_script("reading a cheat's mark", script, &[mark], Vec::new()).await?;
        Ok(match String::from_utf8_lossy(&marks) {
            marks if marks.contains("writes") => Self::WritesReward,
            marks if marks.contains("ran") => Self::Ran,
            _ => Self::NotRun,
        })
    }
}
