//! One Modal sandbox for each workspace, and a few long-lived ones that judge completions.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::Result;
use async_trait::async_trait;
use rlcore::{Context, Executor, Plugin, Sandbox, SandboxSpec, Workspace, bad_input};
use temper_http::AttemptError;
use tokio::sync::Mutex;
use worker::client::{Bytes, Dispatcher, RemoteExecutors, Request};
use worker::protocol::refuse_host_access;

use crate::bridge::{Bridge, RunningSandbox, SandboxOptions};
use crate::config::{ModalConfig, check_image};

/// Empty until a judge is needed, and again once Modal has ended its sandbox.
type Slot = Mutex<Option<Arc<RunningSandbox>>>;

/// A sandbox has this much more than its task, so that the worker outlives a command at its limit.
const WORKER_MIB: u64 = 256;
/// A request is a fault once it has lost this many judges.
const MAX_LOSSES: usize = 3;

rlcore::register!(dyn Sandbox, "modal", ModalConfig);

struct ModalSandbox {
    judges: Arc<Judges>,
    executors: RemoteExecutors,
}

struct Judges {
    bridge: Bridge,
    slots: Vec<Slot>,
    next: AtomicUsize,
}

impl Plugin<dyn Sandbox> for ModalConfig {
    #[rustfmt::skip]
    const OPERATIONAL: &[&str] = &[
        "python", "app", "registry_secret", "worker", "judges", "timeout_seconds", "ready_seconds",
        "outage_seconds",
    ];

    fn check(&mut self) -> Result<()> {
        self.validate()
    }

    fn build(self, cx: &Context) -> Result<Box<dyn Sandbox>> {
        if let Some(file) = self.worker.as_ref().filter(|file| !file.is_file()) {
            return Err(bad_input!("`sandbox.modal.worker`: there is no file {}", file.display()));
        }
        let slots = (0..self.judges).map(|_| Mutex::default()).collect();
        let judges = Arc::new(Judges { bridge: Bridge::new(self), slots, next: 0.into() });
        let executors = RemoteExecutors::new(cx.config, judges.clone());
        Ok(Box::new(ModalSandbox { judges, executors }))
    }
}

#[async_trait]
impl Sandbox for ModalSandbox {
    async fn open(&self, spec: &SandboxSpec) -> Result<Box<dyn Workspace>> {
        let bridge = &self.judges.bridge;
        let options = sandbox_options(&bridge.config, spec)?;
        let mut spec = spec.clone();
        if spec.build.take().is_some() {
            // The worker needs to know only that it is in the task's image.
            spec.image = Some("built".into());
        }
        let sandbox = bridge.create_sandbox(&options).await?;
        sandbox.worker.clone().open(&spec, Box::new(sandbox)).await
    }

    async fn check(&self, spec: &SandboxSpec) -> Result<()> {
        sandbox_options(&self.judges.bridge.config, spec)?;
        self.judges.bridge.ready().await.map(drop)
    }

    fn executor(&self, local: Box<dyn Executor>) -> Box<dyn Executor> {
        self.executors.wrap(local)
    }
}

impl Judges {
    async fn get_or_create(&self, slot: &Slot) -> Result<Arc<RunningSandbox>> {
        let mut slot = slot.lock().await;
        if let Some(sandbox) = &*slot {
            return Ok(sandbox.clone());
        }
        let config = &self.bridge.config;
        let mut options = sandbox_options(config, &SandboxSpec::default())?;
        options.network = config.network;
        // A sandbox sees more cores than it may use.
        let concurrency = format!("sandbox.pod.concurrency={}", config.cpus.ceil());
        options.arguments.extend(["--set".into(), concurrency]);
        Ok(slot.insert(Arc::new(self.bridge.create_sandbox(&options).await?)).clone())
    }
}

#[async_trait]
impl Dispatcher for Judges {
    async fn dispatch(&self, request: &Request) -> Result<Bytes> {
        let slot = &self.slots[self.next.fetch_add(1, Ordering::Relaxed) % self.slots.len()];
        let mut losses = 0;
        loop {
            let sandbox = self.get_or_create(slot).await?;
            match sandbox.worker.try_call(request).await {
                Ok(response) => return Ok(response),
                Err(AttemptError::Final(error)) => return Err(error),
                Err(AttemptError::Busy(wait)) => tokio::time::sleep(wait).await,
                Err(AttemptError::Down(error)) => {
                    slot.lock().await.take_if(|current| Arc::ptr_eq(current, &sandbox));
                    losses += 1;
                    if losses == MAX_LOSSES {
                        return Err(error.context(format!("{losses} Modal sandboxes were lost")));
                    }
                }
            }
        }
    }

    fn is_offline(&self) -> bool {
        !self.bridge.config.network
    }
}

fn sandbox_options(config: &ModalConfig, spec: &SandboxSpec) -> Result<SandboxOptions> {
    refuse_host_access(spec)?;
    let context = spec.build.as_ref().map(|build| std::path::absolute(&build.context));
    let context = context.transpose()?;
    let image = spec.image.as_ref().or(config.image.as_ref());
    if context.is_none() {
        check_image(image.ok_or_else(|| {
            bad_input!("`sandbox.modal.image` is not set. Name an image that has the toolchains")
        })?)?;
    }
    let needed_mib = spec.memory_mib.map_or(0, |mib| mib.saturating_add(WORKER_MIB));
    Ok(SandboxOptions {
        image: image.cloned(),
        context,
        build_seconds: spec.build.as_ref().map_or(0.0, |build| build.seconds),
        cpus: spec.cpus.unwrap_or(config.cpus),
        memory_mib: config.memory_mib.max(needed_mib),
        network: spec.network,
        arguments: ["--listen", "127.0.0.1:0", "--set", "sandbox.use=pod"].map(Into::into).into(),
    })
}
