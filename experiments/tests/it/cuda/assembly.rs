//! Each kernel through NVIDIA's own compiler and assembler.

use std::fs;
use std::path::Path;
use std::process::Command;

use super::{assert_has_every_kernel, installed};
use crate::{Project, findings, succeeded};

/// A thread decodes this many weights in one step of the NF4 product, with two `prmt` for each.
const WEIGHTS_A_STEP: usize = 64;
/// For 32 rows, that step has this many tensor-core instructions.
const MMAS_AT_32_ROWS: usize = 32;

/// A kernel's machine code, as labels and instructions.
struct Sass(Vec<String>);

impl Sass {
    /// Fails if it spills.
    fn assemble(ptx: &Path, sm: &str) -> Self {
        let (tools, cubin) =
            (installed("assembler").join("nvidia/cu13/bin"), ptx.with_extension("cubin"));
        let mut ptxas = Command::new(tools.join("ptxas"));
        let output = ptxas.args(["-v", "-arch", sm, "-o"]).arg(&cubin).arg(ptx).output().unwrap();
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(
            said.contains(" 0 bytes spill stores, 0 bytes spill loads"),
            "{}: {said}",
            ptx.display()
        );
        let name = ptx.file_name().unwrap().to_str().unwrap();
        if !is_tuned(name) {
            return Self(Vec::new());
        }
        // An array that is indexed at run time would be in memory too.
        assert!(said.contains(" 0 bytes stack frame"), "{name}: {said}");
        let text =
            succeeded(Command::new(tools.join("nvdisasm")).arg("-c").arg(cubin).output().unwrap());
        let is_code = |line: &&str| {
            line.starts_with(".L_x_") || line.starts_with("/*") && line.ends_with(';')
        };
        Self(text.lines().map(str::trim).filter(is_code).map(String::from).collect())
    }

    /// The instructions of the shortest loop that has all of these.
    fn loop_with(&self, operations: &[&str]) -> Option<Vec<&String>> {
        let body = |(end, line): (usize, &String)| {
            let label = line.split_once("BRA")?.1.split(['(', ')']).nth(1)?;
            let start =
                self.0[..end].iter().position(|line| line.strip_suffix(':') == Some(label))?;
            Some(Vec::from_iter(self.0[start..=end].iter().filter(|line| line.starts_with("/*"))))
        };
        let loops = self.0.iter().enumerate().filter_map(body);
        loops
            .filter(|body| operations.iter().all(|name| count(body, name) > 0))
            .min_by_key(Vec::len)
    }
}

fn is_tuned(kernel: &str) -> bool {
    kernel.starts_with("product") || kernel.starts_with("flash")
}

fn count(body: &[&String], operation: &str) -> usize {
    body.iter().filter(|line| line.contains(operation)).count()
}

fn assembles_every_kernel(cuda: &str, sm: u32) {
    let (project, nvrtc) = (Project::new(), installed(cuda));
    let variables = [
        ("EMULATOR_NVRTC", nvrtc.to_str().unwrap()),
        ("EMULATOR_SM", &sm.to_string()),
        ("EMULATOR_DUMP", "ptx"),
    ];
    let rows = findings(&project.emulate("doctor --gpu --only kernels,step --json", &variables));
    let device = rows[0]["detail"].as_str().unwrap();
    assert!(
        device.contains(&format!("sm_{sm}")) && device.contains(&format!("NVRTC {cuda}")),
        "{device}"
    );
    assert!(rows.iter().all(|row| row["error"].is_null()), "{rows:#?}");

    let (names, mut instructions_a_weight) = (project.listing("ptx"), Vec::new());
    assert_has_every_kernel(&names);
    // The portable kernels leave their large products to burn.
    let portable = names.iter().filter(|name| !is_tuned(name));
    let ptx = String::from_iter(
        portable.map(|name| fs::read_to_string(project.path("ptx").join(name)).unwrap()),
    );
    let products = Vec::from_iter(ptx.lines().filter(|line| line.contains("mma.sync")));
    assert!(!products.is_empty(), "no portable product uses the tensor cores");
    for product in products {
        assert!(product.contains("m16n16k16.f32.bf16.bf16.f32"), "{product}");
    }
    let target = format!("sm_{sm}{}", if sm >= 90 { "a" } else { "" });
    for name in names {
        let code = Sass::assemble(&project.path("ptx").join(&name), &target);
        if code.0.is_empty() {
            continue;
        }
        let step = code.loop_with(&["HMMA.16816.F32.BF16", "LDSM", "LDGSTS.E.BYPASS.128"]);
        let step = step.unwrap_or_else(|| panic!("{name} has no pipeline on the tensor cores"));
        if count(&step, "HMMA") == MMAS_AT_32_ROWS && count(&step, "PRMT") >= 2 * WEIGHTS_A_STEP {
            instructions_a_weight.push(step.len() as f64 / WEIGHTS_A_STEP as f64);
        }
    }
    println!(
        "sm_{sm}: {instructions_a_weight:.1?} instructions a weight in the NF4 product at 32 rows"
    );
    assert!(matches!(instructions_a_weight[..], [count] if count <= 10.0));
}

#[test]
#[ignore = "needs NVRTC and ptxas"]
fn cuda_12_assembles_every_kernel_for_sm_80() {
    assembles_every_kernel("12", 80);
}

#[test]
#[ignore = "needs NVRTC and ptxas"]
fn cuda_12_assembles_every_kernel_for_sm_86() {
    assembles_every_kernel("12", 86);
}

#[test]
#[ignore = "needs NVRTC and ptxas"]
fn cuda_13_assembles_every_kernel_for_sm_89() {
    assembles_every_kernel("13", 89);
}

#[test]
#[ignore = "needs NVRTC and ptxas"]
fn cuda_13_assembles_every_kernel_for_sm_90() {
    assembles_every_kernel("13", 90);
}

#[test]
#[ignore = "needs NVRTC and ptxas"]
fn cuda_13_assembles_every_kernel_for_sm_120() {
    assembles_every_kernel("13", 120);
}
