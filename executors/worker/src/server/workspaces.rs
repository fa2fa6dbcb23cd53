//! The workspaces that clients hold open.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::Result;
use axum::http::StatusCode;
use rlcore::{Command, Workspace, bad_input, ensure_input, text, token, unknown_name};
use tokio::sync::{RwLock, watch};

use super::admission::Permit;
use super::grading::check_limits;
use super::reply::parse;
use super::{Reply, lock};
use crate::protocol::{
    Blob, CommandRequest, CommandResponse, Empty, GetRequest, GetResponse, PutRequest,
};

/// Each is served at `/v1/workspaces/ID/NAME`.
pub(super) const VERBS: [&str; 4] = ["exec", "put", "get", "halt"];

#[derive(Default)]
pub(super) struct Workspaces(Mutex<HashMap<String, Arc<OpenWorkspace>>>);

struct OpenWorkspace {
    /// Each request holds this for reading.
    workspace: RwLock<Option<Box<dyn Workspace>>>,
    is_closing: watch::Sender<bool>,
    used_at: Mutex<Instant>,
    slot: Mutex<Option<Permit>>,
}

impl Workspaces {
    /// Gives its id.
    pub fn add(&self, workspace: Box<dyn Workspace>, slot: Permit) -> Result<String> {
        let id = token::fresh()?;
        let open = OpenWorkspace {
            workspace: RwLock::new(Some(workspace)),
            is_closing: watch::Sender::new(false),
            used_at: Mutex::new(Instant::now()),
            slot: Mutex::new(Some(slot)),
        };
        lock(&self.0).insert(id.clone(), Arc::new(open));
        Ok(id)
    }

    pub fn count(&self) -> usize {
        lock(&self.0).len()
    }

    pub fn renew(&self, id: &str) -> Reply {
        self.find(id).map_or_else(gone, |_| Reply::empty(StatusCode::OK))
    }

    pub async fn handle(&self, id: &str, verb: &str, body: &[u8]) -> Result<Reply> {
        let Some(open) = self.find(id) else { return Ok(gone()) };
        let workspace = open.workspace.read().await;
        let mut is_closing = open.is_closing.subscribe();
        let Some(workspace) = workspace.as_deref() else { return Ok(gone()) };
        let reply = tokio::select! {
            reply = apply(workspace, verb, body) => reply,
            _ = is_closing.wait_for(|is_closing| *is_closing) => Ok(gone()),
        };
        *lock(&open.used_at) = Instant::now();
        if verb == "halt" {
            // Its client may need a second workspace, for a verifier, before it closes this one.
            lock(&open.slot).take();
        }
        reply
    }

    /// Ends its commands too. To close one that is gone is no error.
    pub async fn close(&self, id: &str) {
        let open = lock(&self.0).remove(id);
        close_all(Vec::from_iter(open)).await;
    }

    /// Closes those that have been out of use for this long, and counts them.
    pub async fn expire(&self, age: Duration) -> usize {
        let is_abandoned = |_: &String, open: &mut Arc<OpenWorkspace>| {
            Arc::strong_count(open) == 1 && lock(&open.used_at).elapsed() >= age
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

    fn find(&self, id: &str) -> Option<Arc<OpenWorkspace>> {
        let open = lock(&self.0).get(id).cloned()?;
        *lock(&open.used_at) = Instant::now();
        Some(open)
    }
}

async fn apply(workspace: &dyn Workspace, verb: &str, body: &[u8]) -> Result<Reply> {
    match verb {
        "exec" => {
            let command = Command::from(parse::<CommandRequest>(body)?);
            ensure_input!(!command.argv.is_empty(), "`argv` is empty");
            check_limits(&command.limits)?;
            Reply::json(&CommandResponse::from(workspace.exec(&command).await?))
        }
        "put" => {
            let PutRequest { path, contents, executable } = parse(body)?;
            if executable {
                workspace.put_program(check_path(&path)?, &contents.0).await?;
            } else {
                workspace.put(check_path(&path)?, &contents.0).await?;
            }
            Reply::json(&Empty {})
        }
        "get" => {
            let GetRequest { path, max_bytes } = parse(body)?;
            let contents = workspace.get(check_path(&path)?, max_bytes).await?;
            Reply::json(&GetResponse { contents: contents.map(Blob) })
        }
        "halt" => workspace.halt().await.and_then(|()| Reply::json(&Empty {})),
        _ => Err(bad_input!("{}", unknown_name("route", verb, VERBS))),
    }
}

/// Sandboxes refuse such paths too, but a worker's may be anybody's plugin.
fn check_path(path: &str) -> Result<&str> {
    ensure_input!(
        !path.contains('\0') && path.split('/').all(|part| !["", ".."].contains(&part)),
        "`{}` is not a path inside the workspace",
        text::excerpt(path)
    );
    Ok(path)
}

async fn close_all(all: Vec<Arc<OpenWorkspace>>) {
    let close = async |open: Arc<OpenWorkspace>| {
        open.is_closing.send_replace(true);
        let Some(workspace) = open.workspace.write().await.take() else { return };
        if let Err(error) = workspace.close().await {
            tracing::warn!("cannot close a workspace: {error:#}");
        }
    };
    futures::future::join_all(all.into_iter().map(close)).await;
}

fn gone() -> Reply {
    let message = "the worker does not have this workspace: it was closed or has expired, or the \
                   worker was restarted";
    Reply::error(StatusCode::GONE, message)
}
