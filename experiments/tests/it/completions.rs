//! `temper completions`, in the real bash.

use std::os::unix::fs::symlink;

use crate::{Project, succeeded};

const TEMPER: &str = env!("CARGO_BIN_EXE_temper");

/// Sources the script of the program `$0`, and calls what that has registered for `$1`, as bash does.
const COMPLETE: &str = r#"set -e
"$0" completions bash >script.bash
source ./script.bash
read -r _ registered <<<"$(complete -p "$1" | grep -o -e '-F [^ ]*')"
COMP_WORDS=("$@")
COMP_CWORD=$(($# - 1))
"$registered" "$1" "${COMP_WORDS[COMP_CWORD]}" "${COMP_WORDS[COMP_CWORD - 1]}"
echo "${COMPREPLY[*]}""#;

/// What bash offers for the last word of `line`.
fn offered(project: &Project, program: &str, line: &str) -> String {
    let mut bash = project.command_of("bash", "-c");
    bash.args([COMPLETE, program]).args(line.split(' '));
    succeeded(bash.output().unwrap()).trim().to_owned()
}

#[test]
fn bash_completes_each_binary_under_its_own_name() {
    let project = Project::new();
    symlink(TEMPER, project.path("my-idea")).unwrap();
    for (program, line, expected) in [
        (TEMPER, "temper tr", "train trial"),
        (TEMPER, "temper tra", "train"),
        (TEMPER, "temper tasks split --held", "--heldout"),
        ("./my-idea", "my-idea tra", "train"),
        ("./my-idea", "my-idea train --res", "--resume"),
        (env!("CARGO_BIN_EXE_qwen7b_grpo"), "qwen7b_grpo --res", "--resume"),
        (env!("CARGO_BIN_EXE_repo_agent"), "repo_agent --res", "--resume"),
        (env!("CARGO_BIN_EXE_planner_coder"), "planner_coder --thr", "--thrifty"),
    ] {
        assert_eq!(offered(&project, program, line), expected, "{line}");
    }
}

#[test]
fn each_shell_has_a_script_and_a_closed_pipe_is_no_error() {
    let project = Project::new();
    for shell in ["bash", "elvish", "fish", "PowerShell", "zsh"] {
        let command = || project.command(&format!("completions {shell}"));
        assert!(succeeded(command().output().unwrap()).contains("show-config"), "{shell}");
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let output = command().stdout(writer).output().unwrap();
        assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
    }
    assert!(project.fail(2, "completions csh").contains("bash"));
}
