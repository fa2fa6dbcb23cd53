//! The programs that a task carries to grade itself, so that Harbor can run it too.

macro_rules! modules {
    ($folder:literal: $($name:literal)+) => {
        &[$((concat!($name, ".py"), include_str!(concat!("../../verifier/", $folder, "/", $name, ".py")))),+]
    };
}

/// By name and text. The first is the one to run.
pub(super) type Program = &'static [(&'static str, &'static str)];

pub(super) const RUNTIME: Program = modules!("runtime":
    "run_tests" "verifier_canary" "verifier_cargo" "verifier_command" "verifier_go" "verifier_jest"
    "verifier_mocha" "verifier_node" "verifier_plan" "verifier_printed"
    "verifier_pytest_plugin" "verifier_python" "verifier_restore" "verifier_results"
    "verifier_run" "verifier_unittest_main"
);

pub(super) const DIFF: Program = modules!("diff":
    "score_diff" "block_ratio" "diff_errors" "diff_formula" "diff_judge" "patch_parser"
    "scratch_repo" "work_reader"
);

#[cfg(test)]
mod tests {
    #[test]
    fn every_python_module_is_embedded() {
        for (folder, program) in [("runtime", super::RUNTIME), ("diff", super::DIFF)] {
            let files =
                std::fs::read_dir(format!("{}/verifier/{folder}", env!("CARGO_MANIFEST_DIR")));
            let names = files.unwrap().map(|file| file.unwrap().file_name().into_string().unwrap());
            for name in names.filter(|name| name.ends_with(".py")) {
                assert!(program.iter().any(|(listed, _)| *listed == name), "{name}");
            }
        }
    }
}
