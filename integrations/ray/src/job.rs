//! From an experiment to the archive that Ray unpacks: configs, `job.json`, files and the driver.

use std::path::{Path, PathBuf};

use anyhow::Result;
use rlcore::config::Device;
use rlcore::{Config, Json, bad_input, ensure_input};
use serde_json::json;

use crate::archive::{self, Archive};
use crate::placement::{self, Needs, Placement, TABLES};
use crate::uploads::Uploads;

/// The version of `job.json`.
const VERSION: u32 = 1;
const SAMPLER_TOKEN: &str = "TEMPER_SERVE_TOKEN";
const WORKER_TOKEN: &str = "TEMPER_WORKER_TOKEN";

macro_rules! sources {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("../temper_ray/", $name)))),*] };
}
const DRIVER: [(&str, &str); 5] =
    sources!("__init__.py", "__main__.py", "actor.py", "job.py", "team.py");

/// What `temper submit` is told besides the config.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Options {
    /// The run folder, on storage that every node shares.
    pub out: PathBuf,
    /// Whether it may already hold the run.
    pub resume: bool,
    /// Whether the learner prints its results as JSON.
    pub json: bool,
    /// The cluster's `temper`, or a binary with the same commands.
    pub program: String,
    /// Files and folders to send besides those that the config names.
    pub uploads: Vec<PathBuf>,
    /// Whether the cluster sees the working folder, so that none of its files are sent.
    pub in_place: bool,
}

/// A checked experiment.
pub struct Job {
    options: Options,
    placement: Placement,
    out: String,
    /// Beside the run folder, which must be empty at the start.
    folder: String,
    learner: Config,
    server: Config,
}

impl Job {
    /// Checks every config that the job's processes will read. `resolve` gives the experiment's
    /// config under other `--set` values than `assignments`, which are the user's.
    pub fn new(
        options: Options,
        assignments: &[String],
        mut resolve: impl FnMut(Vec<String>) -> Result<Config>,
    ) -> Result<Self> {
        let out = run_folder(&options)?;
        let folder = format!("{out}.ray");
        // A `--set` for a plugin that is not chosen is refused, so each config gets only its own.
        let mut config = |keeps: &dyn Fn(&str, &str) -> bool, added: Vec<String>| {
            let kept = assignments.iter().filter(|assignment| {
                let lower = assignment.to_lowercase();
                let mut parts = lower.split('=').next().unwrap_or_default().trim().split('.');
                let (table, plugin) = (parts.next().unwrap_or(""), parts.next().unwrap_or(""));
                !TABLES.contains(&table) || keeps(table, plugin)
            });
            resolve(kept.cloned().chain(added).collect())
        };
        let chosen = TABLES.map(|table| format!("{table}.use=ray")).into();
        let placement = Placement::read(&config(&|_, plugin| plugin == "ray", chosen)?)?;

        let protocol = placement.samplers.protocol.name();
        let has_workers = placement.workers.count > 0;
        let mut remote = Vec::new();
        if placement.samplers.count > 0 {
            remote.extend([
                format!("sampler.use={protocol}"),
                format!("sampler.{protocol}.urls_file={folder}/samplers.txt"),
                format!("sampler.{protocol}.folder={folder}/adapters"),
                format!("sampler.{protocol}.token_env={SAMPLER_TOKEN}"),
            ]);
        }
        if has_workers {
            remote.extend([
                "sandbox.use=remote".into(),
                format!("sandbox.remote.urls_file={folder}/workers.txt"),
                format!("sandbox.remote.token_env={WORKER_TOKEN}"),
            ]);
        }
        let is_split = |table: &str| has_workers && table == "sandbox";
        let for_learner =
            |table: &str, plugin: &str| plugin != "ray" && (!is_split(table) || plugin == "remote");
        let learner = config(&for_learner, remote)?;
        let for_server = |table: &str, plugin: &str| {
            plugin != "ray" && table != "sampler" && !(is_split(table) && plugin == "remote")
        };
        let server = config(&for_server, vec!["sampler.use=local".into()])?;

        let is_chosen = |table: &&str| [&learner, &server].iter().any(|c| uses(c, table, "ray"));
        if let Some(table) = TABLES.into_iter().find(is_chosen) {
            return Err(placement::chosen(table));
        }
        ensure_input!(
            !(has_workers && uses(&server, "sandbox", "remote")),
            "`sandbox.use` is `remote`, and the workers that Ray places would use that too. Choose \
             their sandbox, or set `sandbox.ray.count` to 0"
        );
        Ok(Self { options, placement, out, folder, learner, server })
    }

    /// The config that the learners get, but for the paths of uploads.
    pub fn config(&self) -> &Config {
        &self.learner
    }

    /// The job's working folder, as a zip archive.
    pub fn pack(&self) -> Result<Vec<u8>> {
        let remote_root = (!self.options.in_place).then(|| format!("{}/files", self.folder));
        let mut uploads = Uploads::new(remote_root)?;
        self.options.uploads.iter().try_for_each(|path| uploads.add(path))?;
        let mut relocated = |config: &Config| {
            let mut file: Json = toml::from_str(&config.to_toml()?)?;
            uploads.relocate("", &mut file["default"], &|key, path| self.is_remote(key, path))?;
            anyhow::Ok(file)
        };
        let (learner, server) = (relocated(&self.learner)?, relocated(&self.server)?);
        let model = server["default"]["model"]["name"].as_str().unwrap_or_default();

        let mut zip = Archive::new(Default::default());
        let mut add =
            |name: &str, text: &str| archive::add_file(&mut zip, name, text.as_bytes(), 0o644);
        add("job.json", &serde_json::to_string_pretty(&self.describe(model))?)?;
        add("learner.toml", &toml::to_string(&learner)?)?;
        add("server.toml", &toml::to_string(&server)?)?;
        for (name, source) in DRIVER {
            add(&format!("temper_ray/{name}"), source)?;
        }
        uploads.pack(&mut zip)?;
        Ok(zip.finish()?.into_inner())
    }

    /// Whether `path` is in the job's folder, where only [`Job::new`] may point.
    fn is_remote(&self, key: &str, path: &str) -> Result<bool> {
        let is_inside = Path::new(path).starts_with(&self.folder);
        let is_upload = Path::new(path).starts_with(format!("{}/files", self.folder));
        ensure_input!(
            !is_inside || (self.learner.source(key) == "--set" && !is_upload),
            "`{key}` is {path}, which each job writes anew. Submit the experiment's own file and \
             profiles, also with --resume"
        );
        Ok(is_inside)
    }

    /// The contents of `job.json`, which `job.py` reads.
    fn describe(&self, model: &str) -> Json {
        let Placement { learners, samplers, workers } = &self.placement;
        let [program, out, folder, model] =
            [self.options.program.as_str(), &self.out, &self.folder, model].map(escape_braces);
        let words = |words: &[&str]| Vec::from_iter(words.iter().map(ToString::to_string));
        let config = format!("{folder}/server.toml");
        let adapters = format!("{folder}/adapters");
        let listen = |name| words(&[&program, name, "--config", &config, "--listen", "{address}"]);

        let mut train = words(&[&program, "train", &format!("{folder}/learner.toml")]);
        train.extend(words(&["--out", &out, "--resume"]));
        train.extend(self.options.json.then(|| "--json".into()));
        let count = self.learner.learners.count;
        let mut learner = self.role("learner", "model", count, train, learners.needs());

        let mut servers = Vec::new();
        if samplers.count > 0 {
            let fields = [
                ("{{host}}", "{host}"),
                ("{{port}}", "{port}"),
                ("{{address}}", "{address}"),
                ("{{adapters}}", adapters.as_str()),
                ("{{model}}", model.as_str()),
            ];
            let fill = |word: &String| {
                fields.iter().fold(escape_braces(word), |word, (field, by)| word.replace(field, by))
            };
            let command = if samplers.command.is_empty() {
                [listen("serve"), words(&["--adapters", &adapters, "--json"])].concat()
            } else {
                samplers.command.iter().map(fill).collect()
            };
            let mut role =
                self.role("sampler", "sampler", samplers.count, command, samplers.needs());
            role["environment"] = json!({ "VLLM_ALLOW_RUNTIME_LORA_UPDATING": "True" });
            role["tokens"] = json!({ SAMPLER_TOKEN: "sampler", "VLLM_API_KEY": "sampler" });
            learner["tokens"][SAMPLER_TOKEN] = "sampler".into();
            servers.push(role);
        }
        if workers.count > 0 {
            let mut role =
                self.role("worker", "sandbox", workers.count, listen("worker"), workers.needs());
            role["tokens"] = json!({ WORKER_TOKEN: "worker" });
            learner["tokens"][WORKER_TOKEN] = "worker".into();
            servers.push(role);
        }
        json!({
            "version": VERSION, "out": self.out, "folder": self.folder,
            "resume": self.options.resume, "learners": learner, "servers": servers,
        })
    }

    fn role(&self, name: &str, table: &str, count: usize, run: Vec<String>, needs: Needs) -> Json {
        let Needs { cpus, gpus, resources, restarts } = needs;
        let gpus = gpus.unwrap_or(if self.learner.device == Device::Cpu { 0.0 } else { 1.0 });
        json!({
            "name": name, "table": format!("{table}.ray"), "count": count, "command": run,
            "environment": {}, "tokens": {},
            "cpus": cpus, "gpus": gpus, "resources": resources, "restarts": restarts,
        })
    }
}

fn run_folder(options: &Options) -> Result<String> {
    let out =
        if options.in_place { std::path::absolute(&options.out)? } else { options.out.clone() };
    let text = out.to_str().filter(|text| text.starts_with('/') && out.file_name().is_some());
    let text = text.ok_or_else(|| {
        bad_input!(
            "--out is {}, but must be the full path of a folder on storage that every node shares",
            out.display()
        )
    })?;
    let parts = text.split('/').filter(|part| !["", "."].contains(part));
    Ok(parts.flat_map(|part| ["/", part]).collect())
}

fn uses(config: &Config, table: &str, plugin: &str) -> bool {
    config.plugin(table, plugin).is_some()
}

/// `text` as a format string of Python's.
fn escape_braces(text: &str) -> String {
    text.replace('{', "{{").replace('}', "}}")
}
