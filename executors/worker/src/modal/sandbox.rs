//! Work in Modal's sandboxes: one for each workspace, and a few that last and judge answers.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::Result;
use async_trait::async_trait;
use axum::body::Bytes;
use rlcore::{Config, Executor, Sandbox, SandboxSpec, Workspace};
use rlcore::{bad_input, ensure_input};
use temper_http::AttemptError;
use tokio::sync::Mutex;

use super::ModalConfig;
use super::bridge::{Bridge, Lease, Shape};
use crate::client::{Executors, Order, Workers};
use crate::protocol::refuse_host_access;

/// A sandbox has this much more than its task, so that the worker outlives a command at its limit.
const WORKER_MIB: u64 = 256;
/// An order is a fault once it has lost this many judges.
const LOSSES: usize = 3;

pub(super) struct Modal {
    judges: Arc<Judges>,
    executors: Executors,
}

struct Judges {
    bridge: Bridge,
    /// Each is filled when it is needed, and again once Modal has ended its sandbox.
    seats: Vec<Mutex<Option<Arc<Lease>>>>,
    next: AtomicUsize,
}

/// Modal writes the name into a Dockerfile.
pub(super) fn check_image(name: &str) -> Result<()> {
    ensure_input!(
        name.starts_with(|c: char| c.is_ascii_alphanumeric())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || "._-/:@".contains(c)),
        "`image` is {name:?}, but must name an image in a registry, such as `python:3.12`"
    );
    Ok(())
}

impl Modal {
    pub(super) fn new(own: ModalConfig, config: &Config) -> Self {
        let seats = (0..own.judges).map(|_| Mutex::default()).collect();
        let judges = Arc::new(Judges { bridge: Bridge::new(own), seats, next: 0.into() });
        Self { executors: Executors::new(config, judges.clone()), judges }
    }
}

#[async_trait]
impl Sandbox for Modal {
    async fn open(&self, spec: &SandboxSpec) -> Result<Box<dyn Workspace>> {
        let bridge = &self.judges.bridge;
        let (shape, mut spec) = (shape(&bridge.config, spec)?, spec.clone());
        let build = spec.build.take();
        if build.is_some() {
            // The worker needs to know only that it is in the task's image.
            spec.image = Some("built".into());
        }
        let lease = bridge.lease(&shape, build.map_or(0.0, |build| build.seconds)).await?;
        let link = lease.link.clone();
        link.open(&spec, Box::new(lease)).await
    }

    async fn check(&self, spec: &SandboxSpec) -> Result<()> {
        shape(&self.judges.bridge.config, spec)?;
        self.judges.bridge.ready().await.map(drop)
    }

    fn executor(&self, local: Box<dyn Executor>) -> Box<dyn Executor> {
        self.executors.executor(local)
    }
}

impl Judges {
    async fn seated(&self, seat: &Mutex<Option<Arc<Lease>>>) -> Result<Arc<Lease>> {
        let mut seat = seat.lock().await;
        if let Some(lease) = &*seat {
            return Ok(lease.clone());
        }
        let config = &self.bridge.config;
        let mut shape = shape(config, &SandboxSpec::default())?;
        shape.network = config.network;
        // A sandbox sees more cores than it may use.
        let concurrency = format!("sandbox.pod.concurrency={}", config.cpus.ceil());
        shape.arguments.extend(["--set".into(), concurrency]);
        Ok(seat.insert(Arc::new(self.bridge.lease(&shape, 0.0).await?)).clone())
    }
}

#[async_trait]
impl Workers for Judges {
    async fn ask(&self, order: &Order) -> Result<Bytes> {
        let seat = &self.seats[self.next.fetch_add(1, Ordering::Relaxed) % self.seats.len()];
        let mut losses = 0;
        loop {
            let lease = self.seated(seat).await?;
            match lease.link.attempt(order).await {
                Ok(reply) => return Ok(reply),
                Err(AttemptError::Final(error)) => return Err(error),
                Err(AttemptError::Busy(wait)) => tokio::time::sleep(wait).await,
                Err(AttemptError::Down(error)) => {
                    seat.lock().await.take_if(|seated| Arc::ptr_eq(seated, &lease));
                    losses += 1;
                    if losses == LOSSES {
                        return Err(error.context(format!("{LOSSES} Modal sandboxes were lost")));
                    }
                }
            }
        }
    }

    fn are_offline(&self) -> bool {
        !self.bridge.config.network
    }
}

fn shape(config: &ModalConfig, spec: &SandboxSpec) -> Result<Shape> {
    refuse_host_access(spec)?;
    let context = spec.build.as_ref().map(|build| std::path::absolute(&build.context));
    let (context, image) = (context.transpose()?, spec.image.as_ref().or(config.image.as_ref()));
    if context.is_none() {
        check_image(image.ok_or_else(|| {
            bad_input!("`sandbox.modal.image` is not set. Name an image that has the toolchains")
        })?)?;
    }
    let needed_mib = spec.memory_mib.map_or(0, |mib| mib.saturating_add(WORKER_MIB));
    Ok(Shape {
        image: image.cloned(),
        context,
        cpus: spec.cpus.unwrap_or(config.cpus),
        memory_mib: config.memory_mib.max(needed_mib),
        network: spec.network,
        arguments: ["--listen", "127.0.0.1:0", "--set", "sandbox.use=pod"].map(Into::into).into(),
    })
}
