//! Building and pulling images, each once however many episodes ask.

use std::collections::HashMap;
use std::ffi::OsString;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, anyhow};
use backon::Retryable;
use rlcore::{Build, SandboxSpec};
use serde::Deserialize;
use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;

use super::context::BuildContext;
use super::engine::{CALL_TIMEOUT, Engine};
use super::{ContainerConfig, check_image_name, firewall, launch};
use crate::sync::lock;

/// Long enough for a group's episodes, and short enough for a passing failure to pass.
const RETRY_PAUSE: Duration = Duration::from_secs(300);
const INSPECT_PAUSES: [Duration; 2] = [Duration::from_millis(50), Duration::from_millis(200)];
const PULL_LIMIT: Duration = Duration::from_secs(1800);
const PROXIES: [&str; 5] = ["http_proxy", "https_proxy", "ftp_proxy", "all_proxy", "no_proxy"];

/// What the engine's `inspect` says.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct Image {
    pub(super) id: String,
    #[serde(default)]
    pub(super) config: ImageConfig,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub(super) struct ImageConfig {
    pub(super) env: Option<Vec<String>>,
    pub(super) entrypoint: Option<Vec<String>>,
    pub(super) working_dir: String,
    pub(super) user: String,
}

/// Where a spec's image comes from, once `sandbox.container.images` has been applied.
pub(super) enum Source<'a> {
    Named(&'a str),
    Built(&'a Build, BuildContext),
}

pub(super) struct Images {
    /// By name. An entry is locked while its image is being made.
    known: Mutex<HashMap<String, Arc<tokio::sync::Mutex<State>>>>,
    making: Semaphore,
}

#[derive(Default)]
enum State {
    #[default]
    Unknown,
    Ready(Arc<Image>),
    Failed(Instant, String),
}

impl<'a> Source<'a> {
    /// Needs no engine, so that a bad spec is refused before one is looked for.
    pub(super) fn new(config: &'a ContainerConfig, spec: &'a SandboxSpec) -> Result<Self> {
        if let Some(build) = &spec.build {
            return Ok(Self::Built(build, BuildContext::read(build, &config.images)?));
        }
        let wanted = spec.image.as_deref().unwrap_or_default();
        let name = config.images.get(wanted).map_or(wanted, String::as_str);
        check_image_name(name).context("`image`")?;
        Ok(Self::Named(name))
    }
}

impl Images {
    pub(super) fn new() -> Self {
        Self {
            known: Mutex::default(),
            making: Semaphore::new(crate::sandbox::meter::cores().clamp(2, 8)),
        }
    }

    pub(super) async fn get(
        &self,
        engine: &Engine,
        config: &ContainerConfig,
        source: Source<'_>,
    ) -> Result<Arc<Image>> {
        match source {
            Source::Named(name) => self.once(engine, name, pull(engine, name)).await,
            Source::Built(build, context) => {
                // Hashed each time, since a task's files may change during a run.
                let (tag, context) = spawn_blocking(move || (context.tag(), context)).await?;
                let tag = tag?;
                self.once(engine, &tag, run_build(engine, config, build, &context, &tag)).await
            }
        }
    }

    /// Has the next episode look for an image again, which someone may have removed.
    pub(super) fn forget(&self, image: &Image) {
        let known = lock(&self.known);
        for mut state in known.values().filter_map(|state| state.try_lock().ok()) {
            if matches!(&*state, State::Ready(ready) if ready.id == image.id) {
                *state = State::Unknown;
            }
        }
    }

    /// Runs `make` only if the engine has no image of this name.
    async fn once(
        &self,
        engine: &Engine,
        name: &str,
        make: impl Future<Output = Result<String>>,
    ) -> Result<Arc<Image>> {
        let state = lock(&self.known).entry(name.into()).or_default().clone();
        let mut state = state.lock().await;
        match &*state {
            State::Ready(image) => return Ok(image.clone()),
            State::Failed(at, why) if at.elapsed() < RETRY_PAUSE => {
                return Err(anyhow!("{why}"));
            }
            _ => {}
        }
        let found = async {
            if let Ok(image) = inspect(engine, name).await {
                return Ok(image);
            }
            let _permit = self.making.acquire().await?;
            make.await?;
            inspect(engine, name).await
        };
        let found = found.await.map(Arc::new);
        *state = match &found {
            Ok(image) => State::Ready(image.clone()),
            Err(error) => State::Failed(Instant::now(), format!("{error:#}")),
        };
        found
    }
}

/// Podman can fail to find an image while another is being removed, so one failure proves nothing.
async fn inspect(engine: &Engine, name: &str) -> Result<Image> {
    let args = ["image", "inspect", name];
    let printed = (|| engine.call(&args, CALL_TIMEOUT)).retry(INSPECT_PAUSES.into_iter()).await?;
    let read = serde_json::from_str::<[Image; 1]>(&printed).map(|[image]| image);
    read.with_context(|| format!("cannot read what `{}` says of `{name}`", engine.name))
}

async fn pull(engine: &Engine, name: &str) -> Result<String> {
    engine.call(&["pull", "--quiet", &qualified(name)], PULL_LIMIT).await.with_context(|| {
        format!(
            "cannot get the image `{name}`. Pull it by hand, or name another for it in \
             `sandbox.container.images`"
        )
    })
}

/// As Docker reads a name. Podman knows no registry for one that does not start with a host.
fn qualified(name: &str) -> String {
    let first = name.split_once('/').map(|(first, _)| first);
    match first {
        Some(first) if first.contains(['.', ':']) || first == "localhost" => name.into(),
        Some(_) => format!("docker.io/{name}"),
        None => format!("docker.io/library/{name}"),
    }
}

async fn run_build(
    engine: &Engine,
    config: &ContainerConfig,
    build: &Build,
    context: &BuildContext,
    tag: &str,
) -> Result<String> {
    let folder = tempfile::tempdir().context("cannot make a folder. Set TMPDIR")?;
    let dockerfile = folder.path().canonicalize()?.join("Dockerfile");
    std::fs::write(&dockerfile, &context.dockerfile)?;
    let network = launch::build_network(engine, config)?;
    let advice = if network.starts_with("--network") {
        String::new()
    } else {
        format!(" (builds reach only public addresses. {})", firewall::ADVICE)
    };
    let mut options = vec!["build".into(), format!("--tag={tag}"), network];
    if engine.is_podman() {
        // It finds a short name among the images that it has.
        for base in context.bases().into_iter().filter(|base| qualified(base) != *base) {
            if inspect(engine, base).await.is_err() {
                pull(engine, base).await?;
            }
        }
        // The default format drops `SHELL`.
        options.extend(["--format=docker".into(), format!("--http-proxy={}", config.build_proxy)]);
        // A raw socket would pass the firewall.
        options.extend(["--force-rm", "--cap-drop=NET_RAW"].map(String::from));
        options.extend(launch::ulimits());
    } else {
        // A name alone takes our value, and an empty value masks that of Docker's own settings.
        let value = if config.build_proxy { "" } else { "=" };
        let names = PROXIES.iter().flat_map(|name| [name.to_string(), name.to_uppercase()]);
        options.extend(names.map(|name| format!("--build-arg={name}{value}")));
    }
    let paths = ["--file".into(), dockerfile.into(), context.folder.clone().into()];
    let args: Vec<OsString> = options.into_iter().map(Into::into).chain(paths).collect();
    let built = engine.call(&args, Duration::from_secs_f64(build.seconds.min(1e7))).await;
    let path = context.folder.join("Dockerfile");
    built.with_context(|| format!("cannot build {}{advice}", path.display()))
}

#[test]
fn a_short_name_is_docker_hubs() {
    let names = ["ubuntu:24.04", "me/task:1", "localhost/a", "host:5000/a", "quay.io/a/b"];
    let expected = ["docker.io/library/ubuntu:24.04", "docker.io/me/task:1"];
    assert_eq!(names.map(qualified), [&expected[..], &names[2..]].concat()[..]);
}
