//! Why a request to the API gets no answer, as a status and a sentence for the caller.

use std::fmt::Display;

use hyper::StatusCode;
use serde::{Deserialize, Serialize};

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct ApiRefusal {
    pub status: StatusCode,
    /// The cause and the remedy.
    pub message: String,
}

/// A refusal as JSON.
#[derive(Serialize, Deserialize)]
pub struct RefusalBody {
    pub error: String,
}

impl ApiRefusal {
    pub fn new(status: StatusCode, message: impl Display) -> Self {
        Self {
            status,
            message: message.to_string(),
        }
    }

    pub fn bad_request(message: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    pub fn unidentified(message: impl Display) -> Self {
        Self::new(StatusCode::UNAUTHORIZED, message)
    }

    pub fn unavailable(message: impl Display) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, message)
    }
}
