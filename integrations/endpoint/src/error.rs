//! Errors, as OpenAI's clients read them.

use std::fmt;

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use rlcore::{BadInput, Json, NotFinite};
use serde_json::json;

pub(crate) struct ApiError {
    status: StatusCode,
    message: String,
    code: Option<&'static str>,
    param: Option<String>,
}

/// The context of an error about a prompt that leaves no room for a completion.
#[derive(Debug)]
pub(crate) struct ContextExceeded;

impl ApiError {
    pub fn new(status: StatusCode, message: impl Into<String>) -> Self {
        let code = (status == StatusCode::UNAUTHORIZED).then_some("invalid_api_key");
        Self { status, message: message.into(), code, param: None }
    }

    pub fn invalid(message: String) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    pub fn body(&self) -> Json {
        let Self { status, message, code, param } = self;
        let kind = if status.is_server_error() { "server_error" } else { "invalid_request_error" };
        json!({ "error": { "message": message, "type": kind, "param": param, "code": code } })
    }
}

impl From<anyhow::Error> for ApiError {
    fn from(error: anyhow::Error) -> Self {
        let message = format!("{error:#}");
        if !error.is::<BadInput>() {
            let param = error.downcast_ref::<NotFinite>().map(|place| place.0.clone());
            let code = param.is_some().then_some("not_finite");
            return Self { status: StatusCode::INTERNAL_SERVER_ERROR, message, code, param };
        }
        let code = error.is::<ContextExceeded>().then_some("context_length_exceeded");
        Self { code, ..Self::invalid(message) }
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        (self.status, axum::Json(self.body())).into_response()
    }
}

/// Clients know a full context by these words, or by the error's code.
impl fmt::Display for ContextExceeded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("This model's maximum context length is exceeded")
    }
}
