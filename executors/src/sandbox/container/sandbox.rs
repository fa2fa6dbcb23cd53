//! Opening a workspace: in a container if the spec has an image, and in Landlock if not.

use std::sync::Arc;

use anyhow::{Result, anyhow};
use async_trait::async_trait;
use rlcore::{Guard, Sandbox, SandboxSpec, Workspace, bad_input, ensure_input};
use tokio::sync::OnceCell;

use super::engine::Engine;
use super::images::{Images, Source};
use super::pool::Pool;
use super::services::Services;
use super::workspace::ContainerWorkspace;
use super::{ContainerConfig, launch, names};
use crate::sandbox::{landlock, spec};

pub(super) struct Containers {
    config: ContainerConfig,
    /// A machine without Landlock can still run images.
    landlock: Result<Box<dyn Sandbox>>,
    engine: OnceCell<Arc<Engine>>,
    images: Images,
    pool: Arc<Pool>,
    services: Services,
}

impl Containers {
    pub(super) fn new(config: ContainerConfig) -> Self {
        let landlock = landlock::local(config.landlock.concurrency, Some(&config.landlock));
        let pool = Arc::new(Pool::new(&config));
        let services = Services::default();
        Self { config, landlock, engine: OnceCell::new(), images: Images::new(), pool, services }
    }

    /// The sandbox for a spec that has no image.
    fn delegate(&self, spec: &SandboxSpec) -> Result<Option<&dyn Sandbox>> {
        match &self.landlock {
            _ if spec.image.is_some() || spec.build.is_some() => Ok(None),
            Ok(landlock) => Ok(Some(&**landlock)),
            Err(error) => Err(bad_input!("a task without an image needs Landlock: {error:#}")),
        }
    }

    /// The engine, its options and the image's source, if they can honour the spec.
    async fn resolve<'a>(
        &'a self,
        spec: &'a SandboxSpec,
    ) -> Result<(&'a Arc<Engine>, Vec<String>, Source<'a>)> {
        spec::check(spec)?;
        ensure_input!(
            spec.writable.is_empty(),
            "a container may change none of this machine's files, so `writable` cannot go with an image"
        );
        ensure_input!(!spec.host_network, "`host_network` cannot go with an image. Use `network`");
        let source = Source::new(&self.config, spec)?;
        let find = async || {
            let engine = Engine::find(&self.config).await?;
            names::sweep(&engine).await?;
            anyhow::Ok(Arc::new(engine))
        };
        let engine = self.engine.get_or_try_init(find).await?;
        if spec.build.is_some() {
            launch::build_network(engine, &self.config)?;
        }
        let mut options = launch::options(engine, &self.config, spec)?;
        for service in &spec.services {
            options.push(self.services.option(service)?);
        }
        Ok((engine, options, source))
    }

    /// Asks on a thread of its own, since the caller's may belong to a runtime.
    fn probe(&self) -> Result<Engine> {
        let find = || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            runtime.block_on(Engine::find(&self.config))
        };
        let found = std::thread::scope(|scope| scope.spawn(find).join());
        found.unwrap_or_else(|_| Err(anyhow!("the search for an engine failed")))
    }
}

#[async_trait]
impl Sandbox for Containers {
    async fn open(&self, spec: &SandboxSpec) -> Result<Box<dyn Workspace>> {
        if let Some(landlock) = self.delegate(spec)? {
            return landlock.open(spec).await;
        }
        let (engine, mut options, source) = self.resolve(spec).await?;
        let image = self.images.get(engine, &self.config, source).await?;
        options.push(image.id.clone());
        let slot = self.pool.slot().await?;
        let _busy = self.pool.busy();
        let container = self.pool.take(engine, &options)?;
        let workspace =
            ContainerWorkspace::new(container, self.pool.clone(), slot, &image.config, spec).await;
        let workspace = workspace.inspect_err(|_| self.images.forget(&image))?;
        self.pool.start_spare(engine, options);
        Ok(Box::new(workspace))
    }

    async fn check(&self, spec: &SandboxSpec) -> Result<()> {
        match self.delegate(spec)? {
            Some(landlock) => landlock.check(spec).await,
            None => self.resolve(spec).await.map(drop),
        }
    }

    fn guards(&self) -> Vec<Guard> {
        let mut guards = match &self.landlock {
            Ok(landlock) => landlock.guards(),
            Err(error) => vec![Guard::new("Landlock", false, format!("{error:#}"))],
        };
        let Engine { name, info: able, .. } = match self.probe() {
            Ok(engine) => engine,
            Err(error) => {
                guards.push(Guard::new("containers", false, format!("{error:#}")));
                return guards;
            }
        };
        let detail = format!("{name} {}: the task's image, and its network setting", able.version);
        guards.push(Guard::new("containers", true, detail));
        for (name, active, detail) in [
            ("container CPU", able.cpus, "a task's `cpus`"),
            ("container memory", able.memory, "a hard cap, without swap"),
            ("container processes", able.processes, "a limit on processes and threads"),
        ] {
            guards.push(Guard::new(
                name,
                active,
                if active { detail } else { launch::CGROUP_ADVICE },
            ));
        }
        guards
    }
}
