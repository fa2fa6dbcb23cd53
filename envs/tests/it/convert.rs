//! Writing any dataset in our own format.

use std::fs;

use serde_json::json;

use crate::containers::load;
use crate::contests::{apps, livecodebench, verl};
use crate::fakes::{ADD, SUM, refusal, task};

#[test]
fn a_published_row_is_the_same_task_alone_as_in_a_file() {
    let row = livecodebench(json!([{"input": "1", "output": "2"}]), "");
    assert_eq!(envs::task(&row).unwrap(), task(&row.to_string()));
}

#[test]
fn what_is_written_reads_back_as_the_same_tasks() {
    let huge = "9".repeat(5000);
    let rows = [
        ADD.into(),
        SUM.replacen(
            '{',
            r#"{"checker":"def check(): ...","seconds":3,"memory_mib":9,"x":[1],"#,
            1,
        ),
        apps(&format!("{{\"fn_name\":\"f\",\"inputs\":[[0.10,\n2]],\"outputs\":[[ {huge} ]]}}"))
            .to_string(),
        livecodebench(json!([{"input": "1", "output": "2"}]), "").to_string(),
        verl(json!({"functional": "assert f()"})).to_string(),
        json!({"task_id": "Rust/900", "prompt": "//", "declaration": "fn f() {", "test": "t"})
            .to_string(),
    ];
    let folder = tempfile::tempdir().unwrap();
    let input = folder.path().join("in");
    let out = folder.path().join("new/out.jsonl");
    fs::write(&input, rows.join("\n")).unwrap();
    assert_eq!(envs::convert(input.to_str().unwrap(), &out).unwrap(), rows.len());
    assert_eq!(load(&out).unwrap(), load(&input).unwrap());
    let written = fs::read_to_string(&out).unwrap();
    assert!(written.lines().all(|line| line.starts_with(r#"{"version":1,"id":"#)));
    assert!(written.contains(&format!(r#"{{"args":[0.10,2],"expected":{huge}}}"#)));
}

#[test]
fn a_failure_harms_neither_the_input_nor_the_output() {
    let folder = tempfile::tempdir().unwrap();
    let (input, out) = (folder.path().join("in.jsonl"), folder.path().join("out.jsonl"));
    fs::write(&input, format!("{SUM}\nbroken")).unwrap();
    fs::write(&out, ADD).unwrap();
    let refused = |from: &std::path::Path, to| {
        refusal(envs::convert(from.to_str().unwrap(), to).unwrap_err())
    };
    assert!(refused(&input, &out).contains("line 2"));
    let roundabout = folder.path().join("./out.jsonl");
    assert!(refused(&out, &roundabout).contains("would be overwritten"));
    assert!(refused(folder.path(), &out).contains("would be overwritten"));
    assert_eq!(fs::read_to_string(&out).unwrap(), ADD);
    assert_eq!(folder.path().read_dir().unwrap().count(), 2);
}
