//! A workspace on a worker. It cannot move, so the loss of that worker is an error.

use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use reqwest::Method;
use rlcore::{Command, Outcome, SandboxSpec, Workspace};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

use super::http::{Request, WorkerClient, parse};
use crate::protocol::{
    Blob, CommandRequest, CommandResponse, Empty, GetRequest, GetResponse, OpenResponse, PutRequest,
};

/// A lease on a machine that serves one workspace. Dropping it releases the machine too, but does
/// not wait for that.
#[async_trait]
pub trait Lease: Send + Sync {
    async fn release(self: Box<Self>);
}

pub(super) struct RemoteWorkspace {
    worker: WorkerClient,
    path: String,
    /// Renews the workspace until `in_use` is dropped, and then closes it.
    heartbeat: JoinHandle<()>,
    in_use: oneshot::Sender<()>,
    lease: Option<Box<dyn Lease>>,
}

impl WorkerClient {
    /// Opens a workspace on this worker. Closing it releases `lease`.
    pub async fn open(
        self,
        spec: &SandboxSpec,
        lease: Box<dyn Lease>,
    ) -> Result<Box<dyn Workspace>> {
        let response = self.call(&Request::with_spec("/v1/workspaces", spec).await?).await?;
        RemoteWorkspace::attach(self, &response, Some(lease))
    }
}

impl RemoteWorkspace {
    /// The workspace that `worker` has opened with this `response`.
    pub fn attach(
        worker: WorkerClient,
        response: &[u8],
        lease: Option<Box<dyn Lease>>,
    ) -> Result<Box<dyn Workspace>> {
        let OpenResponse { id, expire_seconds } = parse(response)?;
        let period = Duration::from_secs_f64((expire_seconds / 4.0).clamp(0.05, 60.0));
        let path = format!("/v1/workspaces/{id}");
        let (in_use, released) = oneshot::channel();
        let heartbeat = tokio::spawn(heartbeat(worker.clone(), path.clone(), period, released));
        Ok(Box::new(Self { worker, path, heartbeat, in_use, lease }))
    }

    async fn post<T: DeserializeOwned>(&self, verb: &str, body: impl Serialize) -> Result<T> {
        let request = Request::new(format!("{}/{verb}", self.path), &body)?;
        drop(body);
        parse(&self.worker.call(&request).await?)
    }

    async fn write(&self, path: &str, contents: &[u8], executable: bool) -> Result<()> {
        let put = PutRequest { path: path.into(), contents: Blob(contents.into()), executable };
        self.post::<Empty>("put", put).await.map(drop)
    }
}

#[async_trait]
impl Workspace for RemoteWorkspace {
    async fn exec(&self, command: &Command) -> Result<Outcome> {
        self.post::<CommandResponse>("exec", CommandRequest::from(command.clone()))
            .await
            .map(Into::into)
    }

    async fn put(&self, path: &str, contents: &[u8]) -> Result<()> {
        self.write(path, contents, false).await
    }

    async fn put_program(&self, path: &str, contents: &[u8]) -> Result<()> {
        self.write(path, contents, true).await
    }

    async fn get(&self, path: &str, max_bytes: u64) -> Result<Option<Vec<u8>>> {
        let response: GetResponse =
            self.post("get", GetRequest { path: path.into(), max_bytes }).await?;
        Ok(response.contents.map(|contents| contents.0))
    }

    async fn halt(&self) -> Result<()> {
        self.post::<Empty>("halt", Empty {}).await.map(drop)
    }

    async fn close(self: Box<Self>) -> Result<()> {
        if let Some(lease) = self.lease {
            lease.release().await;
            return Ok(());
        }
        drop(self.in_use);
        Ok(self.heartbeat.await?)
    }
}

async fn heartbeat(
    worker: WorkerClient,
    path: String,
    period: Duration,
    released: oneshot::Receiver<()>,
) {
    let renewals = async {
        loop {
            tokio::time::sleep(period).await;
            worker.notify(Method::POST, &format!("{path}/renew")).await;
        }
    };
    tokio::select! {
        _ = released => {}
        () = renewals => {}
    }
    worker.notify(Method::DELETE, &path).await;
}
