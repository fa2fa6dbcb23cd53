//! The sandbox, which has executors but no workspaces.

use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;
use rlcore::{Context, Executor, Guard, Plugin, Sandbox, SandboxSpec, Workspace};

use crate::client::FusionClient;
use crate::config::FusionConfig;
use crate::executor::{FusionExecutor, no_workspaces};

rlcore::register!(dyn Sandbox, "sandbox_fusion", FusionConfig);

struct FusionSandbox(Arc<FusionClient>);

impl Plugin<dyn Sandbox> for FusionConfig {
    const OPERATIONAL: &[&str] =
        &["urls", "urls_file", "outage_seconds", "token_env", "concurrency"];

    fn check(&mut self) -> Result<()> {
        self.validate()
    }

    fn build(self, _: &Context) -> Result<Box<dyn Sandbox>> {
        Ok(Box::new(FusionSandbox(Arc::new(FusionClient::new(&self)?))))
    }
}

#[async_trait]
impl Sandbox for FusionSandbox {
    async fn open(&self, _: &SandboxSpec) -> Result<Box<dyn Workspace>> {
        Err(no_workspaces())
    }

    async fn check(&self, _: &SandboxSpec) -> Result<()> {
        Err(no_workspaces())
    }

    fn executor(&self, local: Box<dyn Executor>) -> Box<dyn Executor> {
        Box::new(FusionExecutor { local, client: self.0.clone() })
    }

    fn guards(&self) -> Vec<Guard> {
        let advice =
            "SandboxFusion does not tell. It has none unless `sandbox.isolation` is `lite`";
        vec![Guard::new("isolation", false, advice)]
    }
}
