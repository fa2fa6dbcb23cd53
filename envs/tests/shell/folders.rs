//! Reading Harbor tasks: folders, datasets of them, and archives in Parquet.

use std::io::Write;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use envs::{HeldOut, SplitOptions};
use parquet::data_type::{ByteArray, ByteArrayType};
use parquet::file::writer::SerializedFileWriter;
use rlcore::Task;
use tar::{EntryType, Header};

use crate::trials::{HARBOR, fixture, flaw, made, one, read, refusal, write};

const SMALL: [(&str, &str); 4] = [
    ("task.toml", "[agent]\ntimeout_sec = 60\n"),
    ("instruction.md", "# canary\n\nMake `packed`.\nThat is all.\n"),
    ("solution/solve.sh", "#!/bin/sh\ntouch packed\n"),
    ("tests/test.sh", "#!/bin/sh\ntest -f packed\n"),
];

fn ids(tasks: &[Task]) -> Vec<&str> {
    tasks.iter().map(|task| task.id.as_str()).collect()
}

/// Names are written as they are, which the `tar` crate's own setters refuse.
fn archive(entries: &[(&str, EntryType, &str)]) -> Vec<u8> {
    let mut builder = tar::Builder::new(Vec::new());
    for (name, kind, text) in entries {
        let mut header = Header::new_gnu();
        let is_file = kind.is_file();
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        if !is_file {
            header.set_link_name_literal(text).unwrap();
        }
        header.set_entry_type(*kind);
        header.set_mode(0o644);
        header.set_size(if is_file { text.len() as u64 } else { 0 });
        header.set_cksum();
        builder.append(&header, if is_file { text.as_bytes() } else { &[] }).unwrap();
    }
    builder.into_inner().unwrap()
}

/// One row, in the columns of OpenThoughts-Agent.
fn parquet(folder: &Path, archive: &[u8]) -> std::path::PathBuf {
    let schema = "message m { required binary path (UTF8); required binary task_binary; }";
    let schema = Arc::new(parquet::schema::parser::parse_message_type(schema).unwrap());
    let path = folder.join("tasks.parquet");
    let file = std::fs::File::create(&path).unwrap();
    let mut writer = SerializedFileWriter::new(file, schema, Default::default()).unwrap();
    let mut group = writer.next_row_group().unwrap();
    for value in [b"set/task-1", archive] {
        let mut column = group.next_column().unwrap().unwrap();
        column.typed::<ByteArrayType>().write_batch(&[ByteArray::from(value)], None, None).unwrap();
        column.close().unwrap();
    }
    group.close().unwrap();
    writer.close().unwrap();
    path
}

#[test]
#[ignore = "needs Harbor"]
fn harbors_own_package_accepts_the_fixtures_and_reads_the_same_instructions() {
    let script = "import json, pathlib, sys
from harbor.models.task.task import Task
folders = sorted(pathlib.Path(sys.argv[1]).glob('*/*'))
assert all(Task.is_valid_dir(folder) for folder in folders)
first = lambda t: t.step_instruction(t.config.steps[0].name) if t.has_steps else t.instruction
print(json.dumps([first(Task(folder)).rstrip() for folder in folders]))";
    let python = concat!(env!("CARGO_TARGET_TMPDIR"), "/harbor/bin/python");
    let output = Command::new(python).args(["-I", "-c", script, HARBOR]).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let theirs: Vec<String> = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(Vec::from_iter(read(HARBOR).unwrap().into_iter().map(|task| task.prompt)), theirs);
}

#[test]
fn a_spec_holds_the_content_and_neither_the_place_nor_a_variable() {
    let plain = fixture("host/plain/task.toml");
    assert!(plain.prompt.starts_with("Sort ") && plain.id == "plain" && plain.kind == "harbor");
    let keys = Vec::from_iter(plain.spec.as_object().unwrap().keys());
    assert_eq!(keys, ["hash", "system_prompt", "extra"]);

    let root = tempfile::tempdir().unwrap();
    let at = |place: &str, files: &[(&str, &str)]| {
        one(write(&write(&root.path().join(place), &SMALL), &[&[("id", "moved")], files].concat()))
    };
    let saved = SMALL.map(|(_, text)| format!("\u{feff}{}", text.replace('\n', "\r\n")));
    let saved = Vec::from_iter(SMALL.iter().zip(&saved).map(|(file, text)| (file.0, &**text)));
    assert_eq!(at("a/task", &[]), at("b/task", &[&saved[..], &[(".DS_Store", "")]].concat()));
    assert_ne!(at("a/task", &[]), at("c/task", &[("tests/data", "")]));
}

#[test]
fn a_dataset_is_every_task_under_a_folder_that_can_be_run() {
    let root = tempfile::tempdir().unwrap();
    for place in ["tasks/b", "tasks/deep/a", "tasks/x/same", "tasks/y/same", "tasks/gpu", ".old/c"]
    {
        write(&write(&root.path().join(place), &SMALL), &[("tests/f2p.json", "[]")]);
    }
    let registry = r#"[{"name": "set", "version": "1", "tasks": []}]"#;
    let others = [("tasks/gpu/task.toml", "Environment.GPUS = 1"), ("registry.json", registry)];
    let tasks = read(write(root.path(), &others)).unwrap();
    assert_eq!(ids(&tasks), ["b", "a", "tasks/x/same", "tasks/y/same"]);
    assert!(refusal(read(root.path().join("registry.json"))).contains("only lists tasks"));
    let said = refusal(read(write(root.path(), &[("tasks/b/task.toml", "agent = [")])));
    assert!(said.contains("tasks/b: task.toml: TOML parse error at line 1"), "{said}");
}

#[test]
fn what_cannot_be_honoured_or_read_is_refused_by_name() {
    for (file, text, message) in [
        ("environment/docker-compose.yaml", "", "with Docker Compose (`environment/docker-compose"),
        ("tests/.harborignore", "", "with ignore files (`tests/.harborignore`)"),
        ("instruction.md", "# canary", "instruction.md is empty"),
        ("", "environment.gpus = 1", "with GPUs (`environment.gpus`)"),
        ("", "verifier.environment.tpu.type = 'v4'", "with TPUs (`verifier.environment.tpu`)"),
        ("", "environment.os = 'Windows'", "for Windows"),
        ("", "[[environment.mcp_servers]]\nname = 'a'", "with MCP servers"),
        ("", "environment.skills_dir = '/skills'", "with skills"),
        ("", "environment.network_mode = 'allowlist'", "with a network allowlist"),
        ("", "agent.network_mode = 'public'", "between phases (`agent.network_mode`)"),
        ("", "verifier.network_mode = 'public'", "between phases (`verifier.network_mode`)"),
        ("", "agent.user = 'agent'", "with a user and no image"),
        ("", "artifacts = [{ source = '/a', service = 'db' }]", "(`artifacts[0].service`)"),
        ("", "schema_version = '2.0'", "`schema_version`"),
        ("", "artifacts = ['/tests']\nverifier.environment = {}", "could replace the tests"),
        ("", "environment.memory = 'lots'", "task.toml: `environment.memory` is lots"),
        ("", "verifier.timeout_sec = -1", "`verifier.timeout_sec` is -1, but must be a number"),
        ("", "verifer.timeout_sec = 1", "Did you mean `verifier`?"),
        ("", "[[steps]]\nname = '../x'", "`steps[0].name` is \"../x\""),
        ("", "[[steps]]\nname = 'x'", "steps/x/instruction.md is missing"),
    ] {
        let folder = made(&[(if file.is_empty() { "task.toml" } else { file }, text)]);
        let said = refusal(read(folder.path()));
        assert!(said.contains(message) && said.contains(folder.path().to_str().unwrap()), "{said}");
    }
    let (folder, other) = (made(&[]), made(&[]));
    std::os::unix::fs::symlink(other.path().join("README.md"), folder.path().join("tests/x"))
        .unwrap();
    assert!(refusal(read(folder.path())).contains("tests/x is a link to"));
    // Links under `environment/` may lead out, so nothing is read through those.
    let folder = made(&[("task.toml", "[[steps]]\nname = 'a'"), ("environment/steps/x", "")]);
    std::os::unix::fs::symlink(other.path(), folder.path().join("environment/steps/a")).unwrap();
    std::os::unix::fs::symlink("environment/steps", folder.path().join("steps")).unwrap();
    assert!(refusal(read(folder.path())).contains("instruction.md leads out"));
}

#[test]
fn mined_tasks_are_held_out_by_time() {
    let folder = tempfile::tempdir().unwrap();
    let words = ["Parse dates", "Sort keys", "Close sockets", "Round prices", "Escape quotes"];
    for (index, (time, statement)) in [1, 5, 2, 4, 4].iter().zip(words).enumerate() {
        let settings = format!("[metadata]\ntopic = 'a/b'\ntemper.committed_at = {time}");
        let files =
            [("task.toml", &*settings), ("instruction.md", statement), ("tests/test.sh", "")];
        write(&folder.path().join(format!("tasks/{index}")), &files);
    }
    let (tasks, out) = (folder.path().join("tasks"), folder.path().join("out"));
    let options = envs::SplitOptions::new(0, envs::HeldOut::Count(2));
    let manifest = envs::split(tasks.to_str().unwrap(), &out, &options).unwrap();
    assert_eq!(
        (manifest.train.ids, &*manifest.heldout.ids[0]),
        (vec!["0".into(), "2".into()], "1")
    );
}

#[test]
fn a_split_pins_each_folders_content() {
    let root = tempfile::tempdir().unwrap();
    let (set, out) = (root.path().join("set"), root.path().join("out"));
    for (name, instruction) in [("a", "Count the lines."), ("b", "Start a server at once.")] {
        write(&write(&set.join(name), &SMALL), &[("instruction.md", instruction)]);
    }
    envs::split(set.to_str().unwrap(), &out, &SplitOptions::new(0, HeldOut::Count(1))).unwrap();
    let heldout = one(out.join("heldout.jsonl"));
    assert_eq!(heldout, one(set.join(&heldout.id)));
    write(&set.join(&heldout.id), &[("tests/test.sh", "true")]);
    assert!(refusal(read(out.join("heldout.jsonl"))).contains("has changed since"));
}

#[tokio::test]
async fn a_parquet_row_may_hold_a_tasks_archive() {
    let folder = tempfile::tempdir().unwrap();
    let files = SMALL.map(|(name, text)| (name, EntryType::Regular, text));
    let plain = archive(&[&files[..], &[("README.md", EntryType::Regular, "Packed.")]].concat());
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    gzip.write_all(&plain).unwrap();
    let task = one(parquet(folder.path(), &gzip.finish().unwrap()));
    assert_eq!((&*task.id, flaw(&task).await), ("set/task-1", None));
    let file = parquet(folder.path(), &plain);
    let out = folder.path().join("out.jsonl");
    envs::convert(file.to_str().unwrap(), &out).unwrap();
    assert_eq!(one(out), task);
}

#[test]
fn an_archive_stays_in_its_folder_and_within_its_size() {
    let folder = tempfile::tempdir().unwrap();
    let place = folder.path().to_str().unwrap();
    let outside = folder.path().join("escaped");
    for entries in [
        &[("a/../../escaped", EntryType::Regular, "")][..],
        &[(outside.to_str().unwrap(), EntryType::Regular, "")],
        &[("out", EntryType::Symlink, place), ("out/escaped", EntryType::Regular, "")],
        &[("here", EntryType::Symlink, "."), ("up", EntryType::Symlink, "here/..")],
    ] {
        let said = refusal(read(parquet(folder.path(), &archive(entries))));
        assert!(said.contains("row 1") && said.contains("leads out of its folder"), "{said}");
        assert!(!outside.exists());
    }
    let mut header = Header::new_gnu();
    header.set_path("huge").unwrap();
    header.set_size(1 << 40);
    header.set_cksum();
    let said = refusal(read(parquet(folder.path(), header.as_bytes())));
    assert!(said.contains("more than 512 MiB"), "{said}");
}
