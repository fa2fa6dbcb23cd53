//! A teacher in the process.

use crate::Project;

/// An exercise that even the smallest model can write.
#[cfg(target_os = "linux")]
const EASY: &str = "[default.tasks.teacher]\nprompt = 'Write a function that adds two integers.'\n\
    concurrency = 4\nmax_misses = 60\n";

/// In a network of its own, where no server of the user's can be running.
#[test]
#[cfg(target_os = "linux")]
#[ignore = "needs namespaces"]
fn with_no_server_the_model_takes_a_step_on_a_problem_of_its_own() {
    let project = Project::new();
    project.run("generate --max-new-tokens 1 download");
    project.write("own.toml", EASY);
    let isolated = |arguments: &str| {
        let mut command = project.command_of("unshare", "--map-root-user --net");
        command
            .arg(env!("CARGO_BIN_EXE_temper"))
            .args(arguments.split(' '))
            .env("HF_HUB_OFFLINE", "1");
        let output = command.output().unwrap();
        crate::succeeded(output.clone());
        super::log(&output)
    };
    let small = "--max-new-tokens 8 --set train.batch_size=1 --set sampling.group_size=2";
    let said =
        isolated(&format!("train own.toml --set tasks.use=teacher --steps 1 {small} --out run"));
    assert!(
        said.contains("the model writes its own problems") && said.matches("loaded ").count() == 1,
        "{said}"
    );
    let task = project.rows("run/journal.jsonl").remove(0);
    assert_eq!(project.rows("run/rollouts.jsonl")[0]["task_id"], task["id"]);
    assert_eq!(task["teacher"], "HuggingFaceTB/SmolLM2-135M-Instruct");
    assert_eq!(project.run("tasks check run/journal.jsonl")[0]["ok"], true);
    // The stored config states the server's defaults too, which must not count as naming it.
    assert!(
        std::fs::read_to_string(project.path("run/config.toml"))
            .unwrap()
            .contains("teacher = \"self\"")
    );
    isolated("train --out run --resume");
}

#[test]
fn another_model_is_loaded_beside_the_student_and_held_to_the_form_of_each_step() {
    let project = Project::new();
    std::fs::rename(tests::copy_of(&tests::golden("llama/model")).keep(), project.path("other"))
        .unwrap();
    let few = "--teacher other --set tasks.teacher.max_misses=2 --set tasks.teacher.concurrency=2";
    let failure = project.fail(1, &format!("train tiny.toml {few} --out run"));
    // With random weights, it writes a well-formed start and never gets to the end.
    assert!(
        failure.contains("none of the teacher's last 2 problems")
            && failure.contains("```python\\ndef "),
        "{failure}"
    );
    assert!(project.json("run/teacher.json")["usage"]["tokens"].as_u64() > Some(500));

    let (report, log, status) = project.synth(
        1,
        &format!(
            "{few} --set device=cpu --set oai.token_budget=1 --set tasks.teacher.max_misses=9"
        ),
    );
    assert!(
        status == 1 && log.contains("Raise `oai.token_budget`") && report["tasks"] == 0,
        "{log}"
    );
    assert!(project.fail(2, "train tiny.toml --teacher ./absent").contains("`model.teacher`"));
}
