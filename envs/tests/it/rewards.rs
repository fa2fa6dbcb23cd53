//! The rewards for code.

use rlcore::Task;
use serde_json::json;

use crate::fakes::{ADD, SHAPED, roll_out, task};

#[tokio::test]
async fn by_default_an_answer_that_passes_no_test_earns_nothing() {
    for reply in ["```python\nwrong\n```", "```python\nbroken\n```", "```python\nwrong", ""] {
        assert_eq!(roll_out(&[], &task(ADD), reply).await.reward, Some(0.0), "for {reply:?}");
    }
}

#[tokio::test]
async fn each_reply_earns_what_it_should() {
    for (reply, pass, compile, format) in [
        ("```python\nright right\n```", 1.0, 1.0, 1.0),
        ("```Py\nright\n```", 0.5, 1.0, 1.0),
        ("```python\nwrong\n```", 0.0, 1.0, 1.0),
        ("```python\nbroken\n```", 0.0, 0.0, 1.0),
        ("```python\ntrivial right\n```", 0.5, 0.0, 1.0),
        ("```python\ntrivial right right\n```", 1.0, 1.0, 1.0),
        ("```python\nright right", 1.0, 1.0, 0.0),
        ("```\nright right\n```", 1.0, 1.0, 0.0),
        ("right right", 1.0, 1.0, 0.0),
        ("```\ndef add(): right\n```\n```python\nadd()\n```", 0.5, 1.0, 0.0),
        ("<think>\n```python\nright\n```\n</think>", 0.0, 0.0, 0.0),
        ("```go\nright right\n```", 0.0, 0.0, 0.0),
        ("```python\n \n```", 0.0, 0.0, 0.0),
        ("", 0.0, 0.0, 0.0),
    ] {
        let trace = roll_out(&SHAPED, &task(ADD), reply).await;
        let scores = ["pass", "compile", "format"].map(|name| trace.scores[name]);
        assert_eq!(scores, [pass, compile, format], "for {reply:?}");
        assert!((trace.reward.unwrap() - (pass + 0.3 * compile + 0.1 * format)).abs() < 1e-6);
    }
}

#[tokio::test]
async fn pass_can_be_all_or_nothing() {
    for (reply, score) in [("right", 0.0), ("right right", 1.0)] {
        let trace = roll_out(&["rewards.pass.partial=false"], &task(ADD), reply).await;
        assert_eq!(trace.scores["pass"], score);
    }
}

#[tokio::test]
async fn a_trace_without_a_verdict_is_unscored() {
    let task = Task::new("a", "bench", "", json!({"window": 0}));
    let trace = roll_out(&["env.use=bench", SHAPED[1]], &task, "```go\nx\n```").await;
    assert_eq!(trace.scores, [("format".into(), 1.0)].into());
    assert_eq!(trace.reward, None);
}

#[tokio::test]
async fn only_correct_completions_earn_efficiency_rewards() {
    let settings =
        ["rewards.speed.weight=1", "rewards.memory.weight=1", "rewards.length.half_tokens=11"];
    for (reply, expected) in [
        ("right right", [1.0, 1.0, 0.5]),
        ("right right twice twice twice    ", [1.0 / 3.0, 0.25, 0.25]),
        ("right", [0.0; 3]),
    ] {
        let trace = roll_out(&settings, &task(ADD), reply).await;
        assert_eq!(["speed", "memory", "length"].map(|name| trace.scores[name]), expected);
    }
    let any = [settings[2], "rewards.length.correct_only=false"];
    assert_eq!(roll_out(&any, &task(ADD), "right wrong").await.scores["length"], 0.5);
}
