//! Fixtures for the tests that cross crates. They panic where a test would.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use rlcore::config::Sources;
use rlcore::{Config, Json, Matrices, text};
use serde_json::json;
use tempfile::TempDir;

/// The tiny models' families.
pub const FAMILIES: [&str; 3] = ["llama", "qwen2", "qwen3"];

/// A path in the reference values.
pub fn golden(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("golden").join(path)
}

/// A path in the inputs that once gave a wrong result.
pub fn case(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("cases").join(path)
}

/// One of the repository's scripts.
pub fn script(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../scripts").join(name)
}

/// Runs the calling test again on the CUDA emulator, in a process of its own, and `body` only there.
pub fn on_emulator(body: impl FnOnce()) {
    const INSIDE: &str = "TEST_IS_ON_EMULATOR";
    if env::var_os(INSIDE).is_some() {
        return body();
    }
    let test = std::thread::current();
    let cache = TempDir::new().unwrap();
    let mut command = Command::new(script("emulate.sh"));
    command.arg(env::current_exe().unwrap()).arg(test.name().unwrap());
    command.args(["--exact", "--include-ignored", "--nocapture"]).env(INSIDE, "1");
    let output = command.env("XDG_CACHE_HOME", cache.path()).output().unwrap();
    let [said, failure] =
        [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    println!("{said}");
    assert!(output.status.success() && said.contains("ok. 1 passed"), "{failure}");
}

/// The config of the model in `folder` on the CPU, with more `KEY=VALUE` settings.
pub fn config(folder: &Path, settings: &[&str]) -> Config {
    let sources = Sources::default().set("the test", "model.name", folder.display()).unwrap();
    let sources = sources.assign("device=cpu").unwrap();
    settings
        .iter()
        .fold(sources, |sources, setting| sources.assign(setting).unwrap())
        .resolve()
        .unwrap()
}

/// The rows of a JSON Lines file.
pub fn rows(path: &Path) -> Vec<Json> {
    text::read_rows(path).unwrap().into_iter().map(|(_, row)| row).collect()
}

/// A JSON list as token ids.
pub fn ids(list: &Json) -> Vec<u32> {
    serde_json::from_value(list.clone()).unwrap()
}

/// A JSON list as numbers.
pub fn floats(list: &Json) -> Vec<f32> {
    serde_json::from_value(list.clone()).unwrap()
}

/// Fails unless the lists are equally long, not empty, and within `tolerance` everywhere.
#[track_caller]
pub fn assert_close(found: &[f32], expected: &[f32], tolerance: f32) {
    assert!(!found.is_empty() && found.len() == expected.len(), "{found:?} against {expected:?}");
    for (found, expected) in found.iter().zip(expected) {
        assert!(
            (found - expected).abs() <= tolerance,
            "{found} is not within {tolerance} of {expected}"
        );
    }
}

/// Fails unless each matrix differs from its namesake by at most `share` of that one's norm.
#[track_caller]
pub fn assert_matrices_close(found: &Matrices, expected: &Matrices, share: f64) {
    assert!(found.0.keys().eq(expected.0.keys()));
    let norm = |values: Vec<f32>| {
        values.into_iter().map(|value| f64::from(value).powi(2)).sum::<f64>().sqrt()
    };
    for (name, expected) in &expected.0 {
        assert_eq!(found.0[name].shape, expected.shape, "{name}");
        let gap =
            norm(found.0[name].values.iter().zip(&expected.values).map(|(a, b)| a - b).collect());
        let size = norm(expected.values.clone());
        assert!(
            size > 0.0 && gap <= share * size,
            "{name} is off by {gap}, and its norm is {size}"
        );
    }
}

/// A scratch copy of the files in a folder.
pub fn copy_of(folder: &Path) -> TempDir {
    let copy = TempDir::new().unwrap();
    for entry in fs::read_dir(folder).unwrap().map(Result::unwrap) {
        fs::write(copy.path().join(entry.file_name()), fs::read(entry.path()).unwrap()).unwrap();
    }
    copy
}

/// Sets top-level keys of a JSON file. A null removes its key.
pub fn edit_json(path: &Path, changes: &Json) {
    let mut object: BTreeMap<String, Json> = text::read_json(path).unwrap();
    object.extend(changes.as_object().unwrap().clone());
    object.retain(|_, value| !value.is_null());
    fs::write(path, json!(object).to_string()).unwrap();
}
