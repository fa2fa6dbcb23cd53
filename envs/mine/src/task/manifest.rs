//! A task's `task.toml`. Its provenance has the keys that Repo2RLEnv writes.

use anyhow::Result;
use serde_json::json;
use sha2::{Digest, Sha256};

use super::Draft;
use crate::context::RunContext;
use crate::language::Language;
use crate::{Candidate, Change, Grading};

const AGENT_SECONDS: f64 = 1800.0;
const BUILD_SECONDS: f64 = 1800.0;
/// For all that the verifier does besides running the tests.
const SPARE_SECONDS: f64 = 120.0;
/// For three replies of three tries each.
const JUDGE_SECONDS: f64 = 900.0;

pub(super) struct Provenance {
    /// The commit that the workspace is, or is made from.
    commit: String,
    fixed: String,
    reference: String,
    licence: String,
    changed_lines: usize,
    content_hash: String,
    /// How many go from failing to passing, how many pass throughout, and how many are flaky.
    pub tests: Option<[usize; 3]>,
}

impl Provenance {
    pub(super) fn new(
        cx: &RunContext<'_>,
        candidate: &Candidate,
        base: &str,
        change: &Change,
        licence: String,
    ) -> Self {
        Self {
            commit: if cx.repository.is_commit(base) { base } else { &candidate.fixed }.into(),
            fixed: candidate.fixed.clone(),
            reference: cx.repository.reference(candidate),
            licence,
            changed_lines: change.lines,
            content_hash: String::new(),
            tests: None,
        }
    }

    pub(super) fn set_content_hash(&mut self, instruction: &str, patch: &[u8]) {
        let digest = Sha256::digest([instruction.as_bytes(), b"\0", patch].concat());
        let digits = String::from_iter(digest.iter().map(|byte| format!("{byte:02x}")));
        self.content_hash = format!("sha256:{digits}");
    }
}

pub(super) fn write(cx: &RunContext<'_>, draft: &Draft) -> Result<String> {
    let Draft { provenance, recipe, .. } = draft;
    let repo = &cx.repository.name;
    let owner = repo.split('/').next().unwrap_or(repo);
    let pipeline = &cx.options.pipeline;
    let name = draft.folder.file_name().unwrap_or_default().to_string_lossy();
    let is_diff = matches!(cx.grading, Grading::Diff { .. });
    let mut task = json!({
        "schema_version": "1.4",
        "artifacts": [{ "source": "/workspace", "exclude": [".git"] }],
        "task": { "name": format!("{owner}/{name}") },
        "agent": { "timeout_sec": AGENT_SECONDS },
        "verifier": { "timeout_sec": cx.options.test_seconds + SPARE_SECONDS, "environment_mode": "separate" },
        // With the network, an agent could fetch the fix.
        "environment": { "build_timeout_sec": BUILD_SECONDS, "workdir": "/workspace", "network_mode": "no-network" },
        "metadata": {
            "topic": repo,
            "repo2env": {
                "spec_version": "0.2.0",
                "pipeline": pipeline,
                "pipeline_version": concat!("temper-", env!("CARGO_PKG_VERSION")),
                "repo": repo,
                "ref": provenance.commit,
                "reference": provenance.reference,
                "license": provenance.licence,
                "built_at": chrono::Utc::now().to_rfc3339_opts(chrono::SecondsFormat::Secs, true),
                "reward_kinds": [if is_diff { "diff_similarity" } else { "test_execution" }],
                "content_hash": provenance.content_hash,
                pipeline: { "fixed": provenance.fixed, "changed_lines": provenance.changed_lines },
            },
            "temper": {
                "inert_verifier": is_diff,
                "signed_reward": draft.is_guarded,
                "committed_at": draft.committed_at,
            },
        },
    });
    for (key, count) in
        ["fail_to_pass", "pass_to_pass", "flaky"].iter().zip(provenance.tests.iter().flatten())
    {
        task["metadata"]["repo2env"][pipeline][key] = json!(count);
    }
    if let Grading::Diff { judge: true, .. } = cx.grading {
        let verifier = &mut task["verifier"];
        verifier["network_mode"] = json!("public");
        verifier["timeout_sec"] = json!(JUDGE_SECONDS);
        verifier["env"] = json!({
            "OAI_BASE_URL": "${OAI_BASE_URL}",
            "OAI_MODEL": "${OAI_MODEL}",
            "OAI_API_KEY": "${OAI_API_KEY:-}",
        });
    }
    if cx.dockerfile.is_none() {
        // The verifier is in Python.
        let own = recipe.language.filter(|language| *language != Language::Python);
        let languages =
            Vec::from_iter(own.into_iter().chain([Language::Python]).map(Language::name));
        let key = format!("{repo} {}", draft.locks);
        task["metadata"]["temper"]["host"] =
            json!({ "version": 1, "languages": languages, "key": key.trim(), "env": recipe.env });
    }
    Ok(toml::to_string(&task)?)
}
