//! vLLM's routes, through which a training run samples here.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::Result;
use axum::Router;
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::routing::{get, post};
use rlcore::Json;
use rlcore::text::excerpt;
use serde_json::json;

use crate::completion::CompletionRequest;
use crate::engine::Engine;
use crate::error::ApiError;
use crate::http::{Shared, read_body};
use crate::wire::{field, object};

pub(crate) fn routes() -> Router<Arc<Shared>> {
    Router::new()
        .route("/health", get(health))
        .route("/v1/completions", post(complete))
        .route("/v1/load_lora_adapter", post(load))
        .route("/v1/unload_lora_adapter", post(unload))
}

/// The one route that needs no token.
async fn health(State(shared): State<Arc<Shared>>) -> Result<(), ApiError> {
    engine(&shared).map(drop)
}

async fn complete(
    State(shared): State<Arc<Shared>>,
    request: Request,
) -> Result<axum::Json<Json>, ApiError> {
    let (engine, body) = read_request(&shared, request).await?;
    let index = engine.requests.fetch_add(1, Ordering::Relaxed);
    let seed = engine.seed.child("completion", index);
    let template = engine.template.as_ref();
    let parsed = CompletionRequest::parse(body, &engine.sampling, seed, template)?;
    let name = parsed.model.as_ref().unwrap_or(&shared.model);
    let sampler = if *name == shared.model {
        Some(engine.sampler.clone())
    } else {
        engine.adapters.as_ref().and_then(|adapters| adapters.find(name))
    };
    let sampler = sampler.ok_or_else(|| unknown(name))?;
    let _permit = engine.permits.acquire().await;
    let mut reply = parsed.response(&sampler.sample(parsed.request.clone()).await?, template)?;
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    reply["id"] = json!(format!("cmpl-{:x}", now.as_nanos()));
    reply["created"] = json!(now.as_secs());
    reply["object"] = json!("text_completion");
    reply["model"] = json!(name);
    Ok(axum::Json(reply))
}

async fn load(State(shared): State<Arc<Shared>>, request: Request) -> Result<String, ApiError> {
    let (engine, body) = read_request(&shared, request).await?;
    let (name, path) = (required(&body, "lora_name")?, required(&body, "lora_path")?);
    if name == shared.model {
        return Err(ApiError::invalid("`lora_name` is the model's own. Take another".into()));
    }
    let replaces = field(&body, "load_inplace").map_err(ApiError::invalid)?.unwrap_or(false);
    engine.adapters()?.load(name.clone(), path.into(), replaces).await?;
    Ok(format!("Success: `{name}` is loaded."))
}

async fn unload(State(shared): State<Arc<Shared>>, request: Request) -> Result<String, ApiError> {
    let (engine, body) = read_request(&shared, request).await?;
    let name = required(&body, "lora_name")?;
    if engine.adapters()?.unload(&name) {
        Ok(format!("Success: `{name}` is unloaded."))
    } else {
        Err(unknown(&name))
    }
}

/// The body is read only once the token is known to be good.
async fn read_request(shared: &Shared, request: Request) -> Result<(&Engine, Json), ApiError> {
    shared.authorize(request.headers())?;
    let body = read_body(request).await?;
    let engine = engine(shared)?;
    Ok((engine, object(&body, engine.template.context_len()).map_err(ApiError::invalid)?))
}

fn engine(shared: &Shared) -> Result<&Engine, ApiError> {
    let loading = || ApiError::new(StatusCode::SERVICE_UNAVAILABLE, "the model is being loaded");
    shared.engine.get().ok_or_else(loading)
}

fn required(body: &Json, key: &str) -> Result<String, ApiError> {
    let found = field(body, key).and_then(|text| text.ok_or(format!("`{key}` is missing")));
    found.map_err(ApiError::invalid)
}

fn unknown(name: &str) -> ApiError {
    let message = format!("no model or adapter is named `{}`. See /v1/models", excerpt(name));
    ApiError::new(StatusCode::NOT_FOUND, message)
}
