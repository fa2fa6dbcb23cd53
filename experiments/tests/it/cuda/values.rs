//! What the kernels compute, and that the emulator would notice if it were wrong.

use std::process::Command;

use rlcore::Json;

use super::{assert_has_every_kernel, rows};
use crate::{Project, findings, succeeded};

const DOCTOR: &str = "doctor --gpu --device cuda --json";

fn total(kernels: &[Json], figure: &str) -> u64 {
    kernels.iter().map(|kernel| kernel[figure].as_u64().unwrap()).sum()
}

#[test]
#[ignore = "needs the emulator"]
fn every_kernel_and_a_step_agree_with_the_cpu_at_the_7bs_widths_too() {
    let project = Project::new();
    let rows = rows(project.emulate(&format!("{DOCTOR} --only kernels,step"), &[]));
    assert!(rows[0]["detail"].as_str().unwrap().ends_with("in bf16"));
    assert_eq!(
        rows.iter().filter(|row| row["status"] == "ok" && row["gap"].is_number()).count(),
        27
    );
    let report = project.json("report.json");
    assert_has_every_kernel(&Vec::from_iter(
        report["kernels"].as_object().unwrap().keys().cloned(),
    ));
}

#[test]
#[ignore = "needs the emulator"]
fn an_older_card_takes_a_step_on_the_portable_kernels() {
    let project = Project::new();
    let output = project.emulate(&format!("{DOCTOR} --only step"), &[("EMULATOR_SM", "75")]);
    assert!(String::from_utf8_lossy(&output.stderr).contains("runs on the portable kernels"));
    assert_eq!(rows(output).len(), 6);
}

/// The H100 has deeper pipelines than the default GPU.
#[test]
#[ignore = "needs the emulator"]
fn the_tensor_core_kernels_have_no_bank_conflicts() {
    let project = Project::new();
    rows(project.check_kernels("small", &[("EMULATOR_COUNT", "1"), ("EMULATOR_SM", "90")]));
    let kernels = [project.kernels("product"), project.kernels("flash")].concat();
    assert_eq!(kernels.len(), 18);
    for kernel in kernels {
        assert!(
            kernel["shared_accesses"].as_u64() > Some(0) && kernel["bank_conflicts"] == 0,
            "{kernel}"
        );
    }
}

#[test]
#[ignore = "needs the emulator"]
fn attention_writes_its_results_and_no_scores() {
    let project = Project::new();
    rows(project.check_kernels("the 7B's attention", &[("EMULATOR_COUNT", "1")]));
    // For each row and head, 128 values in bf16, and one or two f32 for a query.
    let (rows, head) = (209, 256);
    let written = [
        ("flash_forward", 28 * (head + 4)),
        ("flash_query_gradient", 28 * (head + 8)),
        ("flash_key_gradient", 4 * 2 * head),
    ];
    for (name, bytes) in written {
        let kernels = project.kernels(name);
        assert_eq!(total(&kernels, "global_written_bytes"), rows * bytes, "{name}");
        assert_eq!(total(&kernels, "bank_conflicts"), 0, "{name}");
    }
    assert_eq!(total(&project.kernels("flash"), "mma"), total(&project.kernels(""), "mma"));
}

#[test]
#[ignore = "needs the emulator"]
fn a_planted_missing_barrier_early_read_or_overrun_is_caught() {
    let project = Project::new();
    let planted = |case: &str, plant: &str| {
        let output = project.check_kernels(case, &[("EMULATOR_PLANT", plant)]);
        let is_wrong = findings(&output).iter().any(|row| row["status"] == "failed");
        assert!(!output.status.success(), "{plant}");
        (is_wrong, String::from_utf8(output.stderr).unwrap())
    };
    for (case, kernel) in [("small products, NF4", "product"), ("small attention", "flash_forward")]
    {
        let (is_wrong, said) = planted(case, &format!(r"{kernel}/__syncthreads\(\);/"));
        assert!(is_wrong || said.contains("a race"), "{said}");
        let (is_wrong, said) = planted(case, &format!(r"{kernel}/wait_group \d/wait_group 9"));
        assert!(is_wrong, "{said}");
    }
    // The copies of a ragged tile's missing rows now read them.
    let (_, said) = planted("small products, NF4", r"product/(\], 16), %2;/$1, 16;");
    assert!(said.contains("global memory overrun"), "{said}");
}

#[test]
#[ignore = "needs the emulator"]
fn the_emulator_passes_its_own_checks() {
    let mut check = Command::new("python3");
    check.arg(tests::golden("../emulator/check.py"));
    succeeded(Project::new().emulated(&check).output().unwrap());
}
