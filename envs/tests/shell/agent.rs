//! The `bash` and `outside` envs.

use rlcore::{Json, Sampling, Seed, ToolCall, Trace};
use serde_json::json;

use crate::scripted::{attempt, config, roll_out, runner, task, told};

const FORMAT: &str = "rewards.format.weight=0.1";
const DONE: &str = "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT";

fn job() -> Json {
    json!({
        "id": "copy", "prompt": "Copy a to b.", "files": { "a": "one\n" },
        "verify": "grep -qx one b", "solution": "cp a b",
    })
}

fn fence(command: &str) -> String {
    format!("Let me see.\n```bash\n{command}\n```")
}

fn call(command: &str) -> String {
    ToolCall::new("", "bash", json!({ "command": command })).to_text()
}

async fn work(settings: &[&str], replies: &[String]) -> Trace {
    let replies = Vec::from_iter(replies.iter().map(String::as_str));
    roll_out(&[&["env.use=bash"], settings].concat(), &job(), &replies).await
}

fn outcome(trace: &Trace) -> (&str, usize, f32) {
    (trace.notes["exit"].as_str().unwrap(), trace.turns().count(), trace.scores["pass"])
}

#[tokio::test]
async fn each_command_gets_a_fresh_shell_and_only_replies_are_trained() {
    let replies =
        ["cat a; X=1; cd ..; echo no >&2; exit 3", "echo \"[$X]\"; cp a b", DONE].map(fence);
    let trace = work(&[FORMAT], &replies).await;
    assert_eq!((outcome(&trace), trace.scores["format"]), (("submitted", 3, 1.0), 1.0));
    let shown = |code, text| format!("<returncode>{code}</returncode>\n<output>\n{text}</output>");
    assert_eq!(told(&trace), [shown(3, "one\nno\n"), shown(0, "[]\n")]);
    let (tokens, trained) = (trace.segments[0].tokens(), trace.segments[0].sampled_positions());
    let trained: String = trained.iter().filter_map(|at| char::from_u32(tokens[*at])).collect();
    assert_eq!(trained, replies.join("\0") + "\0");
}

#[tokio::test]
async fn tool_calls_run_in_order_and_each_is_answered() {
    let unknown = call("ls").replace("bash", "python");
    let replies = [call("cat a") + &call("cp a b"), unknown, fence(DONE), call(DONE)];
    let trace = work(&["env.bash.actions=tools"], &replies).await;
    assert_eq!(outcome(&trace), ("submitted", 4, 1.0));
    let roles = Vec::from_iter(trace.messages.iter().map(|message| &message.role[..1]));
    assert_eq!(roles.concat(), "suattataua");
    let told = told(&trace);
    assert!(
        told[0].contains("one")
            && told[2].contains("only tool")
            && told[3].contains("calls no tool")
    );
}

#[tokio::test]
async fn every_limit_ends_the_work_and_what_was_done_is_graded() {
    let copy = fence("cp a b");
    let prose = String::from("Hm.");
    for (setting, replies, expected) in [
        ("turns=2", vec![copy.clone(), fence("ls")], ("turns", 2, 1.0)),
        ("tokens=40", vec![copy.clone(), fence("rm b")], ("tokens", 2, 1.0)),
        (
            "format_errors=2",
            vec![prose.clone(), copy.clone(), prose.clone(), prose],
            ("format_errors", 4, 1.0),
        ),
        ("seconds=0.3", vec![fence("sleep 20; cp a b")], ("seconds", 1, 0.0)),
        ("turns=9", vec![fence("cp a b; seq 5000"), fence("rm b")], ("context", 2, 1.0)),
    ] {
        let trace = work(&[FORMAT, &format!("env.bash.{setting}")], &replies).await;
        assert_eq!((outcome(&trace), trace.scores["format"]), (expected, 0.0));
    }
    assert_eq!(outcome(&work(&["env.bash.one_shot=true"], &[copy]).await), ("submitted", 1, 1.0));
    let slow = work(
        &["env.bash.command_seconds=0.3", "env.bash.turns=2"],
        &["sleep 20", "true"].map(fence),
    )
    .await;
    assert!(told(&slow)[0].contains("</exception>\n<returncode>-1<"), "{:?}", told(&slow));
}

#[tokio::test]
async fn a_task_may_bring_its_own_prompts() {
    let mut row = job();
    row["prompt"] = "{actions}".into();
    row["system_prompt"] = "Ours.".into();
    row["prompt_template"] = "Job: {prompt}".into();
    let trace = roll_out(&["env.use=bash"], &row, &[&fence(DONE)]).await;
    assert_eq!(
        [&trace.messages[0].content, &trace.messages[1].content],
        ["Ours.", "Job: {actions}"]
    );
}

#[tokio::test]
async fn the_solution_serves_as_a_demonstration() {
    for actions in ["env.bash.actions=fence", "env.bash.actions=tools"] {
        let runner = runner(&config(&["env.use=bash", actions]), &[]);
        let groups =
            runner.demonstrations(vec![(task(&job()), Seed(0))], &Sampling::default()).await;
        assert_eq!(outcome(groups.unwrap()[0].traces().next().unwrap().1), ("submitted", 2, 1.0));
    }
}

/// `more`, after what runs an agent in the test image.
fn outside<'a>(more: &[&'a str]) -> Vec<&'a str> {
    let ours = ["sandbox.use=container", "sandbox.container.warm=0"];
    [&ours, &["env.use=outside", "env.outside.image=localhost/temper-test:latest"][..], more]
        .concat()
}

#[tokio::test]
async fn an_outside_agent_is_refused_ahead_where_it_could_reach_no_endpoint() {
    let runner = runner(&config(&["env.use=outside", "env.outside.command=true"]), &[]);
    let refusal = format!("{:#}", runner.check(&[task(&job())]).await.unwrap_err());
    assert!(refusal.contains("`env.outside`") && refusal.contains("`network`"), "{refusal}");
}

#[tokio::test]
#[ignore = "needs Podman"]
async fn an_outside_agent_that_never_asks_is_our_fault() {
    let settings = outside(&["env.outside.command=no-such-agent"]);
    let fault = attempt(&settings, &job(), &[]).await.unwrap_err().message;
    assert!(fault.contains("without a reply") && fault.contains("no-such-agent"), "{fault}");
}

#[tokio::test]
#[ignore = "needs Podman"]
async fn an_outside_agent_has_no_network_that_its_task_lacks() {
    let settings = outside(&["env.outside.command=echo interfaces: $(ls /sys/class/net)."]);
    let fault = attempt(&settings, &job(), &[]).await.unwrap_err().message;
    assert!(fault.contains("interfaces: lo."), "{fault}");
}

#[tokio::test]
#[ignore = "needs mini-swe-agent"]
async fn mini_swe_agent_solves_a_task_in_one_unbroken_segment() {
    let venv = concat!(env!("CARGO_TARGET_TMPDIR"), "/agents");
    let command = format!(
        "env.outside.command=MSWEA_CONFIGURED=1 MSWEA_COST_TRACKING=ignore_errors \
         MSWEA_GLOBAL_CONFIG_DIR=.mini LITELLM_LOCAL_MODEL_COST_MAP=True '{venv}/bin/mini' \
         --agent-class default -m openai/policy -t \"$TEMPER_TASK\""
    );
    let readable = format!(
        "env.outside.readable={}",
        std::fs::read_to_string(format!("{venv}/readable.json")).unwrap()
    );
    let replies = [format!(" First:\n{}", call("cat a")), call("cp a b"), call(DONE)];
    let settings = outside(&[&command, &readable]);
    let trace = roll_out(&settings, &job(), &replies.each_ref().map(String::as_str)).await;
    assert_eq!((outcome(&trace), trace.segments.len()), (("submitted", 3, 1.0), 1));
    assert!(told(&trace)[0].contains("one"), "{:?}", told(&trace));
}
