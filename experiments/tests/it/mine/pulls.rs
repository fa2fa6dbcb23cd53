//! Pull requests, from commit messages and from GitHub's API, and the reward by diff.

use serde_json::json;

use super::{Mine, UNITTEST, refusal, rows, summary, tests};
use crate::teacher::server::{Response, Server};

const SOLVE: &str = "git apply /solution/patch.diff";

/// A merged pull request in a language with no runner.
fn merged() -> Mine {
    let mine = Mine::new();
    mine.commit("Start", &[("a.c", "1\r\n2\r\n3"), ("old.c", "same\n"), ("logo", "\0a")]);
    mine.git("checkout -q -b side");
    mine.git("mv old.c new.c");
    mine.commit("Rename", &[("logo", "\0b")]);
    mine.commit("Count on", &[("a.c", "1\r\n2\r\n3\r\n4")]);
    mine.git("checkout -q main");
    mine.commit("Meanwhile", &[("b.c", "")]);
    let message = "Merge pull request #3 from a/side\n\nCounting stops at three";
    mine.git_with(&["merge", "-q", "--no-ff", "-m", message, "side"]);
    mine
}

#[test]
#[ignore = "needs Harbor"]
fn a_merge_is_rewarded_by_its_diff() {
    let mine = merged();
    let url = format!("mine file://{} --out out --pipeline pr_diff", mine.path("repo").display());
    assert_eq!(summary(&mut mine.temper(&url))["candidates"], 1);
    mine.commit("Tell of it (#3)", &[("README.md", "")]);
    assert_eq!(summary(&mut mine.temper(&url))["candidates"], 1);
    assert_eq!(mine.tasks(), ["local__repo-3-diff"]);
    assert!(mine.read("", "instruction.md").starts_with("Counting stops at three\n"));
    mine.assert_harbor_accepts();
    let part = mine.score("", &format!("{SOLVE} --include=a.c"));
    assert!(part > 0.3 && part < 0.9, "{part}");
}

#[test]
#[ignore = "needs git"]
fn a_judge_that_is_down_is_a_fault() {
    let mine = merged();
    let mut model = Server::hooked([], |_, request| {
        let is_rewrite = request.text().starts_with("Below are notes");
        Some(Response::text(if is_rewrite {
            "# It stops early (#3)\nSee 1a2b3c4d5e."
        } else {
            "{\"score\": 1}"
        }))
    });
    let url = model.url();
    let with_model = |arguments: &str| {
        let mut command = mine.temper(arguments);
        command.env("OAI_BASE_URL", &url).env("OAI_MODEL", "judge");
        command
    };
    summary(&mut with_model(
        "mine repo --out out --pipeline pr_diff --option judge=true --rewrite",
    ));
    assert!(mine.read("", "instruction.md").starts_with("It stops early\n\nSee"));
    assert!(!mine.read("", "instruction.md").contains("1a2b3c4"));
    let trial = "trial out --agent oracle --set shell_tasks.variables=['OAI_BASE_URL','OAI_MODEL']";
    assert_eq!(rows(&mut with_model(trial))[0]["rewards"]["judge"], 1.0);
    model.stop();
    assert!(refusal(1, &mut with_model(trial)).contains("could not be run"));
}

#[test]
#[ignore = "needs git"]
fn githubs_api_gives_pull_requests_and_their_issues() {
    let mine = Mine::with_calc();
    let start = mine.git("rev-parse HEAD");
    mine.commit("Test 5", &[("test_calc.py", &tests(&[2, 5]))]);
    let rebased = mine.fix_calc("Add it to itself");
    mine.git("clone -q --bare . ../server/acme/calc");
    let pull = |number: u8, merged_at: Option<&str>, commit: &str| {
        let body = "<!-- Say \"Fixes #3\" -->\nFixes other/repo#1, and closes #4";
        json!({ "number": number, "merged_at": merged_at, "merge_commit_sha": commit, "title": "Add it to itself", "body": body })
    };
    let first = json!([pull(9, None, &rebased), pull(8, Some("2024"), &"2".repeat(40))]);
    let second = json!([pull(5, Some("2024"), &rebased)]);
    let github = Server::hooked([], move |index, request| {
        let ok = |headers, body: &rlcore::Json| Response::Http(200, headers, body.to_string());
        Some(match request.path.strip_prefix("/v1/repos/acme/calc/").unwrap() {
            _ if request.authorization != "Bearer secret" => Response::Http(401, "", "{}".into()),
            _ if index == 0 => Response::Http(403, "Retry-After: 1\r\n", "{}".into()),
            _ if index == 2 => Response::Http(
                403,
                "X-RateLimit-Remaining: 0\r\nX-RateLimit-Reset: 0\r\n",
                "{}".into(),
            ),
            _ if index == 3 => Response::Http(502, "", String::new()),
            "pulls/5/commits?per_page=100&page=1" => ok(
                "",
                &json!(
                    ["Test 5", "An empty one", "Add it to itself"]
                        .map(|message| json!({ "commit": { "message": message } }))
                ),
            ),
            "issues/3" => ok("", &json!({ "title": "Another matter", "body": "" })),
            "issues/4" => ok(
                "",
                &json!({ "title": "Doubling is off", "body": "I get 7 for 5.\r\n## Solution\r\nAdd." }),
            ),
            path if path.ends_with("&page=1") => ok("Link: </elsewhere>; rel=\"next\"\r\n", &first),
            path if path.ends_with("&page=2") => ok("", &second),
            _ => Response::Http(404, "", "{}".into()),
        })
    });
    let mut command = mine.temper("mine acme/calc --out out --pipeline pr_runtime");
    command.env("GITHUB_API_URL", github.url()).env("GITHUB_TOKEN", "secret").args(UNITTEST);
    command.env("GITHUB_SERVER_URL", format!("file://{}", mine.path("server").display()));
    assert_eq!(summary(&mut command)["dropped"], json!({ "the clone has no commit before it": 1 }));
    assert_eq!(mine.tasks(), ["acme__calc-5"]);
    assert!(
        mine.read("", "instruction.md").starts_with("Doubling is off\n\nI get 7 for 5.\n\nTests")
    );
    assert!(mine.read("", "task.toml").contains(&format!("ref = \"{start}\"")));
    let requests = github.requests();
    assert!(requests[1].at.duration_since(requests[0].at).as_secs() >= 1);
    assert!(refusal(2, command.env("GITHUB_TOKEN", "wrong")).contains("GITHUB_TOKEN"));
    assert_eq!(mine.tasks().len(), 1);
}
