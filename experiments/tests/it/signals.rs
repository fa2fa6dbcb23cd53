//! Runs that are stopped from outside.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use rlcore::Seed;

use crate::Project;

/// Without programs to run, most of a step goes into its checkpoint, where a kill can hurt most.
const TRAIN: &str = "train tiny.toml --json --profile twice --set tasks.use=bench --set env.use=bench \
    --set rewards.pass.weight=0";

/// Starts a run that writes to `log`, and returns once it has finished `steps` steps or ended.
fn start(project: &Project, arguments: &str, steps: usize) -> Child {
    let mut command = project.command(&format!("{TRAIN} {arguments}"));
    let log = File::create(project.path("log")).unwrap();
    let mut child = command.stdout(Stdio::piped()).stderr(log).spawn().unwrap();
    BufReader::new(child.stdout.take().unwrap()).lines().take(steps).for_each(drop);
    child
}

#[test]
fn a_run_killed_at_any_moment_resumes_to_the_same_bits() {
    let project = Project::new();
    for attempt in 0..60 {
        // The first attempts die before their first step, and the others at any point of a later one.
        let mut child =
            start(&project, "--steps 2000 --out killed --resume", usize::from(attempt > 10));
        let wait =
            Seed(0).child("kill", attempt).uniform() * if attempt % 2 == 0 { 0.008 } else { 0.06 };
        std::thread::sleep(Duration::from_secs_f64(wait));
        child.kill().unwrap();
        let code = child.wait().unwrap().code();
        assert_eq!(code, None, "attempt {attempt} ended before it was killed");
    }
    // How far it has come depends on the machine. The last kill may have left half a row.
    let log = fs::read(project.path("killed/metrics.jsonl")).unwrap();
    let steps = log.into_iter().filter(|byte| *byte == b'\n').count() + 5;
    for run in ["killed --resume", "whole"] {
        project.run(&format!("{} --steps {steps} --out {run}", TRAIN.replace(" --json", "")));
    }
    project.assert_same_runs("whole", "killed");
    let newest = [steps - 1, steps].map(|step| format!("step-{step:06}"));
    assert_eq!(project.listing("killed/checkpoints"), newest);
}

#[test]
fn ctrl_c_and_sigterm_save_a_checkpoint_and_a_second_writer_is_refused() {
    let project = Project::new();
    // Ray's driver tells a stopped run from a finished one by these words.
    let driver = include_str!("../../../integrations/ray/temper_ray/team.py");
    let stopped = driver.split_once("INTERRUPTED = \"").unwrap().1.split_once('"').unwrap().0;
    for (signal, staleness) in [("INT", 0), ("TERM", 2)] {
        let set = format!("--set train.save_every=0 --set train.staleness={staleness}");
        let mut child = start(&project, &format!("--steps 2000 {set} --out {signal}"), 2);
        let second = project.command(&format!("train --out {signal} --resume")).output().unwrap();
        // Twice, as `timeout` does.
        let kill = Command::new("sh")
            .args([
                "-c",
                r#"kill -s "$0" "$1"; sleep 0.002; kill -s "$0" "$1"; true"#,
                signal,
                &child.id().to_string(),
            ])
            .status();
        assert!(kill.unwrap().success() && child.wait().unwrap().success());
        assert!(String::from_utf8_lossy(&second.stderr).contains("another process is writing"));
        let log = fs::read_to_string(project.path("log")).unwrap();
        assert!(log.lines().any(|line| line.trim_start().starts_with(stopped)), "{log}");

        let done = project.log(signal, "metrics.jsonl").len();
        assert!(done < 2000);
        assert_eq!(project.listing(&format!("{signal}/checkpoints")), [format!("step-{done:06}")]);
        project.run(&format!("train --out {signal} --resume --steps {}", done + 2));
        assert!(
            start(&project, &format!("--steps {} {set} --out whole-{signal}", done + 2), 0)
                .wait()
                .unwrap()
                .success()
        );
        project.assert_same_runs(signal, &format!("whole-{signal}"));
    }
}

#[test]
fn a_command_that_is_running_programs_stops_cleanly_on_a_signal() {
    let project = Project::new();
    let row =
        |code: &str| format!("{}\n", serde_json::json!({ "task_id": "one", "completion": code }));
    project.write("rows.jsonl", &(row("print(1)") + &row("import time\ntime.sleep(60)")));
    let grade = "grade --tasks tasks.jsonl --completions rows.jsonl --set limits.seconds=60";
    let mut child =
        project.command(grade).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
    let kill = Command::new("sh").args(["-c", r#"kill "$0""#, &child.id().to_string()]).status();
    assert!(kill.unwrap().success());
    let output = child.wait_with_output().unwrap();
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.code() == Some(1) && said.contains("stopped by a signal"), "{said}");
}
