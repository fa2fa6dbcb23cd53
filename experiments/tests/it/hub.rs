//! Tasks and models to and from a Hub on the loopback interface.

#[path = "../../../integrations/hub/tests/hub/server.rs"]
mod server;

use std::fs;

use self::server::{Server, TOKEN};
use crate::{Project, findings};

#[test]
fn tasks_and_models_travel_with_the_stored_token() {
    let (project, mut server) = (Project::new(), Server::start());
    let endpoint = server.url.clone();
    let run = |status: i32, arguments: &str| {
        let mut command = project.command(arguments);
        command.arg("--json").env("HF_ENDPOINT", &endpoint).env("HF_HOME", project.path("home"));
        for name in ["HF_TOKEN", "HF_TOKEN_PATH", "HF_HUB_OFFLINE"] {
            command.env_remove(name);
        }
        let output = command.output().unwrap();
        let said = String::from_utf8_lossy(&output.stderr).into_owned();
        assert_eq!(output.status.code(), Some(status), "{arguments}: {said}");
        let row = findings(&output).pop().unwrap_or_default();
        assert!(!format!("{row}{said}").contains(TOKEN));
        (row, said)
    };
    for folder in ["home", "mined/greet/tests", "mined/greet/environment"] {
        fs::create_dir_all(project.path(folder)).unwrap();
    }
    project.write("mined/greet/task.toml", "version = \"1.0\"\n");
    project.write("mined/greet/instruction.md", "Greet.\n");
    project.write("mined/greet/environment/Dockerfile", "FROM debian\n");
    project.write("mined/greet/tests/test.sh", "echo 1 > /logs/verifier/reward.txt\n");

    let push = "tasks push mined team/set --private";
    assert!(run(2, push).1.contains("Set HF_TOKEN"));
    project.write("home/token", &format!("{TOKEN}\n"));
    let (pushed, _) = run(0, push);
    assert!(pushed["added"] == 1 && pushed["private"] == true, "{pushed}");
    project.write("mined/greet/instruction.md", "Greet twice.\n");
    assert!(run(2, push).1.contains("Add --replace"));
    assert_eq!(run(0, &format!("{push} --replace")).0["replaced"], 1);
    let commit = pushed["commit"].as_str().unwrap();
    let (pulled, _) = run(0, &format!("tasks pull team/set@{commit} --out pulled"));
    assert!(pulled["tasks"] == 1 && pulled["out"] == "pulled", "{pulled}");
    assert_eq!(
        fs::read_to_string(project.path("pulled/greet/instruction.md")).unwrap(),
        "Greet.\n"
    );

    project.run("train tiny.toml --steps 1 --out run");
    let (row, _) = run(0, "export run --to adapter --push team/model --private");
    assert_eq!(row["pushed"]["private"], true);
    assert!(run(2, "export run --merge --to merged --push team/model").1.contains("Add --replace"));
    assert!(!project.path("merged").exists());
    run(0, "export run --merge --to merged --push team/model --replace");
    let files = server.files("models/team/model");
    let mut paths = Vec::from_iter(files.as_object().unwrap().keys().cloned());
    paths.retain(|path| path != ".gitattributes");
    paths.sort();
    assert_eq!(paths, project.listing("merged"));
}
