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

use super::link::{Link, Order, parse};
use crate::protocol::{Blob, Ended, Exec, Get, Got, Nothing, Opened, Put};

/// The right to a machine that serves one workspace. Dropping it gives the machine back too, but
/// nothing waits for that.
#[async_trait]
pub(crate) trait Tenancy: Send + Sync {
    async fn end(self: Box<Self>) -> Result<()>;
}

struct Held {
    link: Link,
    path: String,
    /// Renews the workspace until `in_use` is dropped, and then closes it.
    keeper: JoinHandle<()>,
    in_use: oneshot::Sender<()>,
    tenancy: Option<Box<dyn Tenancy>>,
}

impl Link {
    /// Opens a workspace on this worker, whose machine ends with it.
    pub async fn open(
        &self,
        spec: &SandboxSpec,
        tenancy: Box<dyn Tenancy>,
    ) -> Result<Box<dyn Workspace>> {
        let reply = self.call(&Order::open(spec).await?).await?;
        self.hold(&reply, Some(tenancy))
    }

    /// The workspace that this worker's `reply` tells of.
    pub(super) fn hold(
        &self,
        reply: &[u8],
        tenancy: Option<Box<dyn Tenancy>>,
    ) -> Result<Box<dyn Workspace>> {
        let Opened { id, expire_seconds } = parse(reply)?;
        let period = Duration::from_secs_f64((expire_seconds / 4.0).clamp(0.05, 60.0));
        let (path, (in_use, released)) = (format!("/v1/workspaces/{id}"), oneshot::channel());
        let keeper = tokio::spawn(keep(self.clone(), path.clone(), period, released));
        Ok(Box::new(Held { link: self.clone(), path, keeper, in_use, tenancy }))
    }
}

impl Held {
    async fn ask<T: DeserializeOwned>(&self, verb: &str, body: impl Serialize) -> Result<T> {
        let order = Order::new(format!("{}/{verb}", self.path), &body)?;
        drop(body);
        parse(&self.link.call(&order).await?)
    }

    async fn write(&self, path: &str, contents: &[u8], executable: bool) -> Result<()> {
        let put = Put { path: path.into(), contents: Blob(contents.into()), executable };
        self.ask::<Nothing>("put", put).await.map(drop)
    }
}

#[async_trait]
impl Workspace for Held {
    async fn exec(&self, command: &Command) -> Result<Outcome> {
        self.ask::<Ended>("exec", Exec::from(command.clone())).await.map(Into::into)
    }

    async fn put(&self, path: &str, contents: &[u8]) -> Result<()> {
        self.write(path, contents, false).await
    }

    async fn put_program(&self, path: &str, contents: &[u8]) -> Result<()> {
        self.write(path, contents, true).await
    }

    async fn get(&self, path: &str, max_bytes: u64) -> Result<Option<Vec<u8>>> {
        let got: Got = self.ask("get", Get { path: path.into(), max_bytes }).await?;
        Ok(got.contents.map(|contents| contents.0))
    }

    async fn halt(&self) -> Result<()> {
        self.ask::<Nothing>("halt", Nothing {}).await.map(drop)
    }

    async fn close(self: Box<Self>) -> Result<()> {
        if let Some(tenancy) = self.tenancy {
            return tenancy.end().await;
        }
        drop(self.in_use);
        Ok(self.keeper.await?)
    }
}

async fn keep(link: Link, path: String, period: Duration, released: oneshot::Receiver<()>) {
    let renewals = async {
        loop {
            tokio::time::sleep(period).await;
            link.tell(Method::POST, &format!("{path}/renew")).await;
        }
    };
    tokio::select! {
        _ = released => {}
        () = renewals => {}
    }
    link.tell(Method::DELETE, &path).await;
}
