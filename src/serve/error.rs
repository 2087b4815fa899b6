//! Why a request gets no answer.

use std::time::Duration;

use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};
use toolkit_runtime::error::Exit;

#[derive(Clone)]
pub struct HttpError {
    pub status: StatusCode,
    message: String,
    /// The key of the request that is at fault.
    param: Option<&'static str>,
}

impl HttpError {
    pub fn new(status: StatusCode, message: impl ToString) -> Self {
        Self { status, message: message.to_string(), param: None }
    }

    pub fn invalid(message: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    pub fn invalid_key(key: &'static str, fault: impl std::fmt::Display) -> Self {
        Self { param: Some(key), ..Self::invalid(format!("`{key}` {fault}")) }
    }

    pub fn timed_out(limit: Duration) -> Self {
        let message = format!("no answer within {limit:?}; send less, or raise --timeout-ms");
        Self::new(StatusCode::GATEWAY_TIMEOUT, message)
    }

    pub fn crashed() -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, "the model failed on this request")
    }

    /// OpenAI's `code` is a string or null.
    pub fn to_openai_json(&self) -> Value {
        let mut json = self.to_json();
        json["error"]["param"] = json!(self.param);
        json["error"]["code"] = json!(match self.status {
            StatusCode::UNAUTHORIZED => Some("invalid_api_key"),
            StatusCode::TOO_MANY_REQUESTS => Some("rate_limit_exceeded"),
            StatusCode::GATEWAY_TIMEOUT => Some("timeout"),
            _ => None,
        });
        json
    }

    fn to_json(&self) -> Value {
        let kind = if self.status.is_client_error() { "invalid_request_error" } else { "server_error" };
        json!({"error": {"message": self.message, "type": kind, "code": self.status.as_u16()}})
    }
}

impl From<anyhow::Error> for HttpError {
    fn from(error: anyhow::Error) -> Self {
        let status = match Exit::of(&error) {
            Exit::BadInput => StatusCode::BAD_REQUEST,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self::new(status, format!("{error:#}"))
    }
}

impl IntoResponse for HttpError {
    fn into_response(self) -> Response {
        let headers = [(header::CONTENT_TYPE, "application/json")];
        let mut response = (self.status, headers, self.to_json().to_string()).into_response();
        if self.status == StatusCode::TOO_MANY_REQUESTS {
            response.headers_mut().insert(header::RETRY_AFTER, HeaderValue::from(1));
        } else if self.status == StatusCode::UNAUTHORIZED {
            response.headers_mut().insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        // The guard knows the route, and rewrites the body for OpenAI's.
        response.extensions_mut().insert(self);
        response
    }
}
