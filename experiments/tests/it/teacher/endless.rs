//! A run that is never told to stop.

use std::fs;
use std::path::{Path, PathBuf};

/// Every file under a folder, which may be changing.
pub fn files(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    paths.flat_map(|path| if path.is_dir() { files(&path) } else { vec![path] }).collect()
}

/// `ENDLESS_STEPS` makes it longer.
#[test]
#[cfg(target_os = "linux")]
fn an_endless_run_holds_flat_memory_and_bounded_disk() {
    use std::io::{BufRead, BufReader};
    use std::process::Stdio;

    use super::server::Server;
    use super::{TRAIN, good};
    use crate::Project;

    let steps = std::env::var("ENDLESS_STEPS").map_or(100, |steps| steps.parse().unwrap());
    let server = Server::new(good(steps + 100).map(|mut problem| {
        problem.cases.truncate(4);
        problem
    }));
    let project = Project::taught_by(&server.url());
    let settings = "--set train.batch_size=1 --set train.save_every=10 --set train.log_mib=0.05 \
        --set tasks.teacher.journal_mib=0.025 --set tasks.teacher.stock=8 --set train.lr=1e-4";
    let mut run = project.command(&format!("{TRAIN} --steps -1 --out run --json {settings}"));
    // Large pages, and freed ones that the allocator keeps a while, move the count by a fifth. Only a
    // long run evens that out.
    if steps < 1000 {
        run.envs([("MIMALLOC_ALLOW_THP", "0"), ("MIMALLOC_PURGE_DELAY", "0")]);
    }
    let mut run = run.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let (mut memory, mut disk) = (Vec::new(), Vec::new());
    for _ in BufReader::new(run.stdout.take().unwrap()).lines().take(steps) {
        let status = fs::read_to_string(format!("/proc/{}/status", run.id())).unwrap();
        let resident = status.lines().find_map(|line| line.strip_prefix("RssAnon:")).unwrap();
        memory.push(resident.trim_end_matches("kB").trim().parse::<u64>().unwrap());
        let sizes =
            files(&project.path("run")).into_iter().flat_map(fs::metadata).map(|file| file.len());
        disk.push(sizes.sum::<u64>() >> 10);
    }
    run.kill().unwrap();
    run.wait().unwrap();

    assert_eq!(memory.len(), steps);
    let median = |values: &[u64]| *values.to_vec().select_nth_unstable(values.len() / 2).1;
    let memory = Vec::from_iter(memory.chunks(steps / 4).map(median));
    let disk = Vec::from_iter(disk.chunks(steps / 4).map(median));
    println!("by quarter, in KiB: memory {memory:?}, disk {disk:?}");
    assert!(memory[3] <= memory[1] + memory[1] / 10 && disk[3] <= disk[1] + disk[1] / 10);
    for (log, most_kib) in [("rollouts", 70), ("metrics", 55), ("journal", 27)] {
        let halves = ["jsonl", "old.jsonl"]
            .map(|end| fs::metadata(project.path(&format!("run/{log}.{end}"))));
        let bytes: u64 = halves.into_iter().flatten().map(|file| file.len()).sum();
        assert!((1..=most_kib << 10).contains(&bytes), "{log}: {bytes}");
    }
    let kept =
        project.rows("run/metrics.old.jsonl").pop().unwrap()["tasks"]["teacher"]["kept"].take();
    assert!(kept.as_u64().unwrap() > steps as u64 / 2, "{kept}");
    // A trimmed journal still holds the checkpoint's place.
    let resumed = project
        .command(&format!("train --out run --resume --steps {}", steps + 10))
        .output()
        .unwrap();
    assert!(resumed.status.success() && !super::log(&resumed).contains("has left the journal"));
}
