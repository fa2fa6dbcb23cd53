//! The CUDA path with the real NVRTC, on a driver that has no card. `scripts/test.sh` installs NVRTC.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use rlcore::Json;
use serde_json::json;

use crate::{Project, findings, succeeded};

/// A project in which `libcuda.so` is that of `driver.c`.
struct Machine {
    project: Project,
    cuda: PathBuf,
}

impl Machine {
    fn new(version: u32) -> Self {
        let (project, cuda) = (Project::new(), installed(version));
        let headers =
            ["nvidia/cu13/include", "nvidia/cuda_runtime/include"].map(|path| cuda.join(path));
        let mut compiler = Command::new("cc");
        compiler
            .args(["-shared", "-fPIC", "-Werror=missing-prototypes", "-o"])
            .arg(project.path("libcuda.so"));
        compiler.args(headers.map(|path| format!("-I{}", path.display())));
        succeeded(
            compiler
                .arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/it/driver.c"))
                .output()
                .unwrap(),
        );
        Self { project, cuda }
    }

    fn command(&self, arguments: &str) -> Command {
        let (mut command, here) = (self.project.command(arguments), self.project.path(""));
        command
            .env("LD_LIBRARY_PATH", &here)
            .env("XDG_CACHE_HOME", &here)
            .env("CUDA_PATH", &self.cuda);
        command
    }
}

fn installed(version: u32) -> PathBuf {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("cuda-{version}"));
    assert!(folder.is_dir(), "run scripts/test.sh, which installs {}", folder.display());
    folder
}

/// The name of each kernel in our source.
fn our_kernels() -> BTreeSet<String> {
    let sources =
        fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../models/kernels/cubes/src")).unwrap();
    let text: String =
        sources.map(|entry| fs::read_to_string(entry.unwrap().path()).unwrap()).collect();
    let names = text
        .split("#[cube(launch)]\nfn ")
        .skip(1)
        .map(|rest| rest.split(['<', '(']).next().unwrap().into());
    names.collect()
}

fn compiles_every_kernel(version: u32, sm: u32) {
    let machine = Machine::new(version);
    let (mut doctor, log) =
        (machine.command("doctor --gpu --only kernels --json"), machine.project.path("all.ptx"));
    let output = doctor.env("CARD_SM", sm.to_string()).env("CARD_PTX", &log).output().unwrap();
    let rows = findings(&output);
    let device = rows[0]["detail"].as_str().unwrap();
    assert!(
        device.contains(&format!("sm_{sm}, CUDA {version}")) && device.ends_with("in bf16"),
        "{device}"
    );
    // Nothing ran, so every comparison must fail, and none for an error.
    assert_eq!(output.status.code(), Some(1));
    assert!(
        rows[1..].iter().all(|row| row["status"] == "failed" && row["error"].is_null()),
        "{rows:#?}"
    );

    let (ptx, kernels) = (fs::read_to_string(log).unwrap(), our_kernels());
    assert!(kernels.len() > 10 && ptx.contains(&format!(".target sm_{sm}")));
    for kernel in kernels {
        assert!(ptx.contains(&format!(".entry {kernel}")), "{kernel} was not compiled");
    }
    let products: Vec<_> = ptx.lines().filter(|line| line.contains("mma.sync")).collect();
    assert!(!products.is_empty(), "nothing uses the tensor cores");
    for product in products {
        assert!(product.contains("m16n16k16.f32.bf16.bf16.f32"), "{product}");
    }
}

#[test]
#[ignore = "needs NVRTC; run scripts/test.sh"]
fn cuda_12_compiles_every_kernel_for_sm_86() {
    compiles_every_kernel(12, 86);
}

#[test]
#[ignore = "needs NVRTC; run scripts/test.sh"]
fn cuda_13_compiles_every_kernel_for_sm_89() {
    compiles_every_kernel(13, 89);
}

#[test]
#[ignore = "needs NVRTC; run scripts/test.sh"]
fn cuda_13_compiles_every_kernel_for_sm_90() {
    compiles_every_kernel(13, 90);
}

#[test]
#[ignore = "needs NVRTC; run scripts/test.sh"]
fn a_driver_without_a_suitable_nvrtc_gets_advice() {
    let mut machine = Machine::new(12);
    machine.cuda = installed(13);
    let refusal = |version: &str| {
        let output = machine
            .command("train tiny.toml --set device=cuda")
            .env("CARD_VERSION", version)
            .output()
            .unwrap();
        assert_eq!(output.status.code(), Some(2));
        String::from_utf8(output.stderr).unwrap()
    };
    let said = refusal("12000");
    assert!(said.contains("NVRTC 13.0 in") && said.contains("is newer than the driver"), "{said}");
    assert!(
        said.contains("pip install nvidia-cuda-{nvrtc,runtime,nvcc,cccl}-cu12==12.0.*"),
        "{said}"
    );
    assert!(
        refusal("11080")
            .contains("the NVIDIA driver is for CUDA 11.8. Install one for 12.0 or later")
    );
}

/// The card has less memory than the plan is told.
#[test]
#[ignore = "needs NVRTC; run scripts/test.sh"]
fn running_out_of_memory_tries_again_with_less() {
    let machine = Machine::new(13);
    let shape = json!({
        "num_hidden_layers": 16, "hidden_size": 256, "intermediate_size": 256, "num_attention_heads": 2,
        "num_key_value_heads": 2, "head_dim": 128, "max_position_embeddings": 4096, "layer_types": null,
    });
    tests::edit_json(&machine.project.path("model/config.json"), &shape);
    let train = |mib: &str| {
        let settings = "device=cuda model.decoder.random_weights=true memory.limit_gib=24 env.bench.prompt_tokens=1024 \
                        sampling.group_size=2 sampling.max_new_tokens=8 train.batch_size=8 train.micro_batch_tokens=16384 \
                        algorithm.grpo.kl_coef=0";
        let arguments = format!(
            "train --profile bench --model model --steps 2 --json --set {}",
            settings.replace(' ', " --set ")
        );
        let output = machine.command(&arguments).env("CARD_MIB", mib).output().unwrap();
        (findings(&output), String::from_utf8(output.stderr).unwrap())
    };
    let (steps, log): (Vec<Json>, _) = train("110");
    assert!(
        log.contains("while sampling, which goes on")
            && log.contains("trying again with micro-batches"),
        "{log}"
    );
    assert_eq!(steps.len(), 2, "{log}");
    assert!(!log.contains("unrecorded"), "{log}");
    for step in steps {
        // A group's answers are alike, and a failed attempt is not counted.
        assert!(
            (8 * 1024..=8 * (1024 + 7)).contains(&step["trained_rows"].as_u64().unwrap()),
            "{step}"
        );
        assert_eq!(step["faults"], 0);
    }
}

#[test]
#[ignore = "needs NVRTC; run scripts/test.sh"]
fn a_card_that_cannot_record_still_decodes() {
    let machine = Machine::new(12);
    let mut generate = machine.command("generate --model model --max-new-tokens 6 --set sampling.ignore_stop_tokens=true --json hi");
    let output = generate.env("CARD_NO_GRAPHS", "1").output().unwrap();
    let log = String::from_utf8_lossy(&output.stderr);
    assert!(
        log.contains("since CUDA comes first") && log.contains("decoding goes on unrecorded"),
        "{log}"
    );
    assert_eq!(findings(&output)[0]["completion_ids"].as_array().unwrap().len(), 6);
}
