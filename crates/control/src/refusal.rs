use std::fmt::Display;

use hyper::StatusCode;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Why a request changed nothing.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, thiserror::Error)]
#[error("{error}")]
pub struct Refusal {
    #[serde(skip)]
    pub status: StatusCode,
    pub error: String,
    /// The index of the item at fault, from 0.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub item: Option<usize>,
}

impl Refusal {
    pub fn invalid(cause: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, cause)
    }

    pub fn forbidden(cause: impl Display) -> Self {
        Self::new(StatusCode::FORBIDDEN, cause)
    }

    pub fn not_found(cause: impl Display) -> Self {
        Self::new(StatusCode::NOT_FOUND, cause)
    }

    /// The request is well formed, but the node's present state does not allow it.
    pub fn conflict(cause: impl Display) -> Self {
        Self::new(StatusCode::CONFLICT, cause)
    }

    pub fn too_many(cause: impl Display) -> Self {
        Self::new(StatusCode::TOO_MANY_REQUESTS, cause)
    }

    pub fn unavailable(cause: impl Display) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, cause)
    }

    /// Puts words before the cause.
    pub fn after(self, words: &str) -> Self {
        Self { error: format!("{words}: {}", self.error), ..self }
    }

    pub fn at_item(self, index: usize) -> Self {
        Self { item: Some(index), ..self }
    }

    pub(crate) fn new(status: StatusCode, cause: impl Display) -> Self {
        Self { status, error: cause.to_string(), item: None }
    }
}
