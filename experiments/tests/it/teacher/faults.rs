//! A teacher that fails.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::time::Duration;

use serde_json::json;

use super::problems::{Problem, program};
use super::server::{Request, Response, Server};
use super::{KEY, TRAIN, good, log};
use crate::Project;

const ALONE: &str = "--set tasks.teacher.concurrency=1";
const FAULTS: usize = 17;

fn fault(kind: usize) -> Response {
    let coded = |code: u16, message: &str| json!({ "code": code, "message": message });
    let overflow = json!({ "message": "too long", "type": "exceed_context_size_error" });
    match kind {
        0 => Response::error(503, coded(503, "Loading model")),
        1 => Response::error(200, coded(429, "busy")),
        2 => Response::Http(429, "Retry-After: 1\r\n", "{}".into()),
        3 => Response::error(400, overflow),
        4 => Response::error(408, coded(408, "timed out")),
        5 => Response::message(json!({ "content": null, "reasoning": "Hmm" }), "length"),
        6 => Response::Http(502, "", "<html>Bad Gateway</html>".into()),
        7 => Response::error(402, coded(402, "no credit")),
        8 => Response::Silence,
        9 => Response::error(500, overflow),
        10 => Response::Raw(""),
        11 => Response::message(json!({ "content": "{\"title\": \"Cut" }), "length"),
        12 => Response::Http(500, "", json!({ "object": "error", "message": "flat" }).to_string()),
        13 => Response::error(400, coded(400, "response_format is not supported")),
        14 => Response::Http(
            200,
            "",
            json!({ "choices": [{ "error": coded(502, "lost") }] }).to_string(),
        ),
        15 => Response::message(json!({ "content": null }), "stop"),
        _ => Response::Raw("HTTP/1.1 200 OK\r\nContent-Length: 999\r\n\r\n{\"choi"),
    }
}

/// A server that answers its first requests with these, and then as its script says.
fn failing_first(
    count: usize,
    response: impl Fn() -> Response + Send + 'static,
) -> (Server, Project) {
    let server = Server::hooked(good(3), move |number, _| (number < count).then(&response));
    let project = Project::taught_by(&server.url());
    (server, project)
}

#[test]
fn with_a_third_of_requests_failing_and_an_outage_the_run_goes_on_and_loses_no_problem() {
    const PROBLEMS: usize = 40;
    // Each kind of request is counted by itself, and so meets every fault however the two mix.
    let mut asked = [0_usize, 0];
    let hook = move |_, request: &Request| {
        let count = &mut asked[usize::from(request.asks_for_solution())];
        *count += 1;
        count.is_multiple_of(3).then(|| fault((*count / 3 - 1) % FAULTS))
    };
    let mut server = Server::hooked(good(PROBLEMS), hook);
    let project = Project::taught_by(&server.url());
    let settings =
        "--set oai.timeout_seconds=5 --set tasks.teacher.stock=6 --set tasks.teacher.max_misses=20";
    let mut run = project
        .command(&format!("{TRAIN} --steps -1 --out run {settings} --set train.batch_size=1"));
    let mut run = run.stderr(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(run.stderr.take().unwrap()).lines().map(Result::unwrap);
    let mut wait_for = |words: &str| assert!(lines.any(|line| line.contains(words)), "{words}");
    wait_for("step 5:");
    server.stop();
    wait_for("so journalled problems are repeated");
    wait_for("waiting, since the teacher is down");
    server.start();
    wait_for("the teacher answers again");
    // It ends when the script does.
    wait_for("error: the run failed");
    run.wait().unwrap();

    assert_eq!(project.trained_on("run"), BTreeSet::from_iter(0..PROBLEMS));
    let steps = project.rows("run/metrics.jsonl");
    assert!(steps.last().unwrap()["tasks"]["repeats"].as_u64() > Some(5));
    assert_eq!(project.rows("run/rollouts.jsonl").len(), 3 * steps.len(), "no step is empty");
    let requests = server.requests();
    for solves in [false, true] {
        let asked = requests.iter().filter(|one| one.asks_for_solution() == solves).count();
        assert!(asked >= 3 * FAULTS, "{asked} requests are too few to meet every fault");
    }

    // The repeats came from the clock, and still a replay makes the same ones.
    server.stop();
    project.run("train run/config.toml --out again --set tasks.teacher.replay=run/journal.jsonl");
    let (first, again) =
        (project.log("run", "rollouts.jsonl"), project.log("again", "rollouts.jsonl"));
    assert!(again.len() > 3 * PROBLEMS && first.starts_with(&again));
}

#[test]
fn reasoning_that_takes_the_whole_reply_is_counted_as_truncated() {
    let (server, project) = failing_first(2, || fault(5));
    let (report, log, status) = project.synth(1, ALONE);
    assert!(status == 0 && report["dropped"] == json!({ "truncated": 2 }), "{report}");
    assert!(log.contains("Raise `oai.max_tokens`"), "{log}");
    assert!(project.rows("made.jsonl").len() == 1 && server.requests().len() == 4);
}

#[test]
fn an_error_in_a_200_is_shown_and_retried() {
    let (server, project) = failing_first(1, || fault(1));
    let (report, log, status) = project.synth(1, ALONE);
    assert!(status == 0 && report["dropped"] == json!({}) && report["usage"]["retries"] == 1);
    assert!(log.contains("429: busy"), "{log}");
    assert_eq!(server.requests()[0].body, server.requests()[1].body);
}

#[test]
fn retry_after_is_honoured_and_pauses_grow() {
    let gaps = |count, response: fn() -> Response| {
        let (server, project) = failing_first(count, response);
        assert_eq!(project.synth(1, ALONE).2, 0);
        Vec::from_iter(server.requests().windows(2).map(|pair| pair[1].at - pair[0].at))
    };
    assert!(
        gaps(1, || Response::Http(503, "Retry-After: 2\r\n", "".into()))[0]
            >= Duration::from_secs(2)
    );
    assert!(gaps(4, || fault(0))[3] >= Duration::from_secs(1));
    let (_server, project) =
        failing_first(1, || Response::Http(429, "Retry-After: 86400\r\n", "".into()));
    assert!(project.synth(1, ALONE).1.contains("asks for a pause of 86400 s"));
}

#[test]
fn what_cannot_succeed_is_not_sent_again() {
    for (status, advice) in
        [(401, "Check OAI_API_KEY"), (402, "Add credit"), (404, "Check OAI_MODEL")]
    {
        let (server, project) = failing_first(99, move || Response::error(status, "no".into()));
        let error = project.fail(1, TRAIN);
        assert!(
            error.contains(&format!("{status}: no. {advice}")) && server.requests().len() == 1,
            "{error}"
        );
    }
    let (server, project) = failing_first(99, || fault(9));
    let (report, log, status) =
        project.synth(1, &format!("{ALONE} --set tasks.teacher.max_misses=3"));
    assert!(status == 1 && report["usage"]["retries"] == 0 && server.requests().len() == 3);
    assert!(
        log.contains("3 context_overflow (500: too long). Give the server a longer context"),
        "{log}"
    );
    assert!(
        project.fail(1, TRAIN).starts_with("the teacher turns down each request: context_overflow")
    );
}

#[test]
fn a_teacher_that_is_gone_for_good_ends_the_run_after_its_stock() {
    for (status, words) in [(402, "Add credit"), (503, "has not answered for")] {
        let hook =
            move |number, _: &Request| (number >= 8).then(|| Response::error(status, "no".into()));
        let server = Server::hooked(good(9), hook);
        let project = Project::taught_by(&server.url());
        let settings = "--set tasks.teacher.reuse=0 --set oai.outage_seconds=1";
        let error = project.fail(1, &format!("{TRAIN} --out run {ALONE} {settings}"));
        assert!(
            error.starts_with("the run failed after step 2") && error.contains(words),
            "{error}"
        );
    }
}

#[test]
fn a_teacher_that_was_given_up_with_stock_left_is_tried_again() {
    let (mut chats, mut unloads) = (0, 0);
    let server = Server::hooked(good(4), move |_, request| {
        chats += usize::from(request.path.ends_with("completions"));
        unloads += usize::from(request.path.ends_with("generate"));
        (chats > 4 && unloads < 2).then(|| fault(0))
    });
    let project = Project::taught_by(&server.url());
    let settings = "--set tasks.teacher.turns=true --set oai.outage_seconds=0.5";
    let output = project
        .command(&format!("{TRAIN} --steps 2 --out run {ALONE} {settings}"))
        .output()
        .unwrap();
    assert!(
        output.status.success() && log(&output).contains("only 2 problems are left"),
        "{}",
        log(&output)
    );
    assert_eq!(project.trained_on("run"), BTreeSet::from_iter(0..4));
}

#[test]
fn a_proxy_that_briefly_knows_no_such_route_loses_nothing() {
    let hook =
        |number, _: &Request| (1..4).contains(&number).then(|| Response::Http(404, "", "".into()));
    let server = Server::hooked(good(1), hook);
    let report = Project::taught_by(&server.url()).synth(1, "").0;
    assert!(report["kept"] == 1 && report["usage"]["retries"] == 3, "{report}");
}

#[test]
fn a_request_that_always_hangs_the_server_is_given_up() {
    let (server, project) = failing_first(8, || Response::Silence);
    let report = project.synth(1, "--set oai.timeout_seconds=1 --set oai.format=text").0;
    assert!(report["kept"] == 1 && report["dropped"] == json!({ "refused": 1 }), "{report}");
    assert_ne!(server.requests()[7].body, server.requests()[8].body);
}

#[test]
fn the_limit_takes_its_newer_name_where_the_server_asks_for_that() {
    let server = Server::hooked(good(1), |_, request| {
        request
            .body
            .get("max_tokens")
            .map(|_| Response::error(400, "Use max_completion_tokens".into()))
    });
    let project = Project::taught_by(&server.url());
    assert_eq!(project.synth(1, "").0["usage"]["requests"], 3);
    let stuck = "--set oai.extra.max_tokens=5 --set tasks.teacher.max_misses=1";
    assert_eq!(project.synth(2, stuck).0["usage"]["requests"], 4);
}

#[test]
fn a_placeholder_for_a_key_is_redacted_from_errors_alone() {
    let (_server, project) = failing_first(1, || Response::error(503, "clerk?".into()));
    let output = project
        .command("tasks synth --count 1 --out made.jsonl")
        .env("OAI_API_KEY", "clerk")
        .output();
    assert!(log(&output.unwrap()).contains("503: [key]?"));
    assert!(project.rows("made.jsonl")[0].to_string().contains("a clerk weighs"));
}

#[test]
fn the_format_falls_back_to_json_mode_and_then_to_text_once() {
    for (refused, expected) in [
        (&["json_schema"][..], json!(["json_schema", "json_object", "json_object"])),
        (&["json_schema", "json_object"], json!(["json_schema", "json_object", null, null])),
    ] {
        let server = Server::hooked(good(2), move |_, request| {
            let kind = &request.body["response_format"]["type"];
            refused
                .iter()
                .any(|refused| kind == refused)
                .then(|| Response::error(400, "bad request".into()))
        });
        assert_eq!(Project::taught_by(&server.url()).synth(2, ALONE).0["kept"], 2);
        let requests = server.requests().into_iter().filter(|request| !request.asks_for_solution());
        let kinds = requests.map(|request| request.body["response_format"]["type"].clone());
        assert_eq!(rlcore::Json::from_iter(kinds), expected);
    }
}

#[test]
fn the_token_budget_ends_the_run_and_outlives_the_process() {
    let server = Server::new(good(9));
    let project = Project::taught_by(&server.url());
    assert_eq!(
        project.run(&format!("{TRAIN} --out run {ALONE} --set oai.token_budget=800")).len(),
        2
    );
    let resumed = project.command("train --out run --resume").output().unwrap();
    assert!(resumed.status.success() && log(&resumed).contains("Raise `oai.token_budget`"));
    assert_eq!(server.requests().len(), 8);
    assert_eq!(project.run("train --out run --resume --set oai.token_budget=1200").len(), 1);
    assert_eq!(project.trained_on("run"), BTreeSet::from_iter(0..6));
}

#[test]
fn the_key_is_in_no_log_run_folder_or_sandbox() {
    // Its outputs are wrong if it finds a key.
    let spy = "import os\nseen = str(os.environ)\n\
        for path in ['PROJECT/.env', f'/proc/{os.getppid()}/environ', '/proc/self/environ']:\n    \
        try: seen += open(path).read()\n    except OSError: pass\n";
    let project = Project::new();
    let spy = spy.replace("PROJECT", project.0.path().to_str().unwrap());
    let mut problem =
        Problem::good(0).solved_by(&(spy + &program("sum(xs) * 2 + ('sk-' + 'test' in seen)")));
    problem.description += &format!(" My key is {KEY}.");
    let server = Server::hooked([problem, Problem::good(1)], |number, request| {
        (number == 1).then(|| Response::error(500, format!("bad {}", request.authorization).into()))
    });
    project
        .write(".env", &format!("OAI_BASE_URL={}\nOAI_API_KEY=sk-test-in-the-file", server.url()));
    let mut run = project.command(&format!("{TRAIN} --steps 1 --out run --json"));
    let output = run.env("OAI_API_KEY", KEY).env("TEMPER_LOG", "trace").output().unwrap();
    assert!(log(&output).contains("bad Bearer [key]"));
    assert_eq!(project.trained_on("run"), [0, 1].into());
    let mut written = vec![output.stdout, output.stderr];
    written.extend(
        super::endless::files(&project.path("run")).iter().map(|file| std::fs::read(file).unwrap()),
    );
    assert!(
        written.len() > 10
            && !written.iter().any(|bytes| String::from_utf8_lossy(bytes).contains(KEY))
    );
}
