//! A real server: llama.cpp, with SmolLM2-135M-Instruct as a teacher.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use super::KEY;
use crate::Project;

struct Llama(Child);

impl Drop for Llama {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

#[test]
#[ignore = "needs llama.cpp"]
fn a_real_server_holds_a_small_model_to_the_schema() {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("llama");
    let options = format!("--host 127.0.0.1 --port 0 --api-key {KEY} -t 1 -c 8192 -np 4 --seed 1");
    let mut server = Command::new(folder.join("bin/llama-server"));
    server.arg("-m").arg(folder.join("SmolLM2-135M-Instruct.gguf")).args(options.split(' '));
    let mut server = Llama(server.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap());
    let mut lines =
        BufReader::new(server.0.stderr.take().unwrap()).split(b'\n').map(Result::unwrap);
    let port = lines.find_map(|line| {
        let line = String::from_utf8_lossy(&line);
        let (_, rest) = line.split_once("listening on http://127.0.0.1:")?;
        rest.split(|c: char| !c.is_ascii_digit()).next()?.parse::<u16>().ok()
    });
    let port = port.expect("llama-server did not start");
    std::thread::spawn(move || lines.for_each(drop));

    let project = Project::taught_by(&format!("http://127.0.0.1:{port}"));
    let settings =
        "--set tasks.teacher.cases=3 --set oai.max_tokens=500 --set tasks.teacher.max_misses=1";
    let is_read =
        |reason: &String| !["truncated", "refused", "context_overflow"].contains(&&**reason);
    // By chance a reply may be cut short.
    let report = (0..12).find_map(|seed| {
        let (report, log, _) = project.synth(1, &format!("{settings} --set seed={seed}"));
        println!("{report}\n{log}");
        // Unconstrained, this model writes no such object. Here each reply that ends is one.
        let dropped = report["dropped"].as_object().unwrap();
        assert!(!dropped.contains_key("unreadable") && !log.contains("takes no JSON schema"));
        let has_ended = report["kept"] != 0 || dropped.keys().any(is_read);
        has_ended.then_some(report)
    });
    let report = report.expect("no reply came to its end");
    assert!(report["usage"]["tokens"].as_u64() > Some(250));
    if report["kept"] != 0 {
        assert!(project.run("tasks check made.jsonl").iter().all(|task| task["ok"] == true));
    }

    let long = format!(
        "--set tasks.teacher.max_misses=1 --set tasks.teacher.prompt={}",
        "a1.".repeat(2000)
    );
    assert!(project.synth(9, &long).0["dropped"]["context_overflow"].is_u64());
    let wrong_key =
        project.command("tasks synth --count 9 --out made.jsonl").env("OAI_API_KEY", "no").output();
    assert!(super::log(&wrong_key.unwrap()).contains("401: Invalid API Key. Check OAI_API_KEY"));
}
