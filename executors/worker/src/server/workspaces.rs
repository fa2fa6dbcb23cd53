//! The workspaces that clients hold open.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::Result;
use axum::http::StatusCode;
use rlcore::{Command, Workspace, bad_input, ensure_input, text, token, unknown_name};
use tokio::sync::{RwLock, watch};

use super::gate::Turn;
use super::grading::check_limits;
use super::reply::parse;
use super::{Reply, lock};
use crate::protocol::{Blob, Ended, Exec, Get, Got, Nothing, Put};

/// Each is served at `/v1/workspaces/ID/NAME`.
pub(super) const VERBS: [&str; 4] = ["exec", "put", "get", "halt"];

#[derive(Default)]
pub(super) struct Workspaces(Mutex<HashMap<String, Arc<Held>>>);

struct Held {
    /// Each request holds this for reading.
    workspace: RwLock<Option<Box<dyn Workspace>>>,
    is_closing: watch::Sender<bool>,
    used_at: Mutex<Instant>,
    place: Mutex<Option<Turn>>,
}

impl Workspaces {
    /// Gives its id.
    pub fn add(&self, workspace: Box<dyn Workspace>, place: Turn) -> Result<String> {
        let (id, is_closing) = (token::fresh()?, watch::Sender::new(false));
        let (used_at, place) = (Instant::now().into(), Some(place).into());
        let held = Held { workspace: Some(workspace).into(), is_closing, used_at, place };
        lock(&self.0).insert(id.clone(), Arc::new(held));
        Ok(id)
    }

    pub fn count(&self) -> usize {
        lock(&self.0).len()
    }

    pub fn renew(&self, id: &str) -> Reply {
        self.find(id).map_or_else(gone, |_| Reply::empty(StatusCode::OK))
    }

    pub async fn answer(&self, id: &str, verb: &str, body: &[u8]) -> Result<Reply> {
        let Some(held) = self.find(id) else { return Ok(gone()) };
        let (workspace, mut is_closing) =
            (held.workspace.read().await, held.is_closing.subscribe());
        let Some(workspace) = workspace.as_deref() else { return Ok(gone()) };
        let reply = tokio::select! {
            reply = act(workspace, verb, body) => reply,
            _ = is_closing.wait_for(|is_closing| *is_closing) => Ok(gone()),
        };
        *lock(&held.used_at) = Instant::now();
        if verb == "halt" {
            // Its holder may need a second workspace, for a verifier, before it closes this one.
            lock(&held.place).take();
        }
        reply
    }

    /// Ends its commands too. To close one that is gone is no error.
    pub async fn close(&self, id: &str) {
        let held = lock(&self.0).remove(id);
        close_all(Vec::from_iter(held)).await;
    }

    /// Closes those that have been out of use for this long, and counts them.
    pub async fn expire(&self, age: Duration) -> usize {
        let is_abandoned = |_: &String, held: &mut Arc<Held>| {
            Arc::strong_count(held) == 1 && lock(&held.used_at).elapsed() >= age
        };
        let abandoned = Vec::from_iter(lock(&self.0).extract_if(is_abandoned).map(|one| one.1));
        let count = abandoned.len();
        close_all(abandoned).await;
        count
    }

    pub async fn clear(&self) {
        let all = Vec::from_iter(lock(&self.0).drain().map(|one| one.1));
        close_all(all).await;
    }

    fn find(&self, id: &str) -> Option<Arc<Held>> {
        let held = lock(&self.0).get(id).cloned()?;
        *lock(&held.used_at) = Instant::now();
        Some(held)
    }
}

async fn act(workspace: &dyn Workspace, verb: &str, body: &[u8]) -> Result<Reply> {
    match verb {
        "exec" => {
            let command = Command::from(parse::<Exec>(body)?);
            ensure_input!(!command.argv.is_empty(), "`argv` is empty");
            check_limits(&command.limits)?;
            Reply::json(&Ended::from(workspace.exec(&command).await?))
        }
        "put" => {
            let Put { path, contents, executable } = parse(body)?;
            match executable {
                true => workspace.put_program(inside(&path)?, &contents.0).await?,
                false => workspace.put(inside(&path)?, &contents.0).await?,
            }
            Reply::json(&Nothing {})
        }
        "get" => {
            let Get { path, max_bytes } = parse(body)?;
            Reply::json(&Got {
                contents: workspace.get(inside(&path)?, max_bytes).await?.map(Blob),
            })
        }
        "halt" => workspace.halt().await.and_then(|()| Reply::json(&Nothing {})),
        _ => Err(bad_input!("{}", unknown_name("route", verb, VERBS))),
    }
}

/// Sandboxes refuse such paths too, but a worker's may be anybody's plugin.
fn inside(path: &str) -> Result<&str> {
    ensure_input!(
        !path.contains('\0') && path.split('/').all(|part| !["", ".."].contains(&part)),
        "`{}` is not a path inside the workspace",
        text::excerpt(path)
    );
    Ok(path)
}

async fn close_all(all: Vec<Arc<Held>>) {
    let close = async |held: Arc<Held>| {
        held.is_closing.send_replace(true);
        let Some(workspace) = held.workspace.write().await.take() else { return };
        if let Err(error) = workspace.close().await {
            tracing::warn!("cannot close a workspace: {error:#}");
        }
    };
    futures::future::join_all(all.into_iter().map(close)).await;
}

fn gone() -> Reply {
    let message = "the worker does not have this workspace: it was closed or has expired, or the \
                   worker was restarted";
    Reply::refusal(StatusCode::GONE, message)
}
