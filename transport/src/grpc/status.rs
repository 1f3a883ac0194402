//! `google.rpc.Status`, and the gRPC status of each kind of refusal.

use std::time::Duration;

use deepspan_core::data::{Refusal, RefusalKind};
use prost::Message;
use tonic::{Code, Status};

use crate::BodyError;

const RETRY_INFO_TYPE: &str = "type.googleapis.com/google.rpc.RetryInfo";

/// The body of an OTLP/HTTP error, and the details of a gRPC one.
#[derive(Clone, PartialEq, Message)]
pub struct RpcStatus {
    /// The number of a gRPC status code, also over HTTP.
    #[prost(int32, tag = "1")]
    pub code: i32,
    /// The reason, for the client's log.
    #[prost(string, tag = "2")]
    pub message: String,
    #[prost(message, repeated, tag = "3")]
    details: Vec<Any>,
}

#[derive(Clone, PartialEq, Message)]
struct Any {
    #[prost(string, tag = "1")]
    type_url: String,
    #[prost(bytes = "vec", tag = "2")]
    value: Vec<u8>,
}

#[derive(Clone, PartialEq, Message)]
struct RetryInfo {
    #[prost(message, optional, tag = "1")]
    retry_delay: Option<ProtoDuration>,
}

#[derive(Clone, PartialEq, Message)]
struct ProtoDuration {
    #[prost(int64, tag = "1")]
    seconds: i64,
    #[prost(int32, tag = "2")]
    nanos: i32,
}

impl RpcStatus {
    /// A status with no details.
    pub fn new(code: Code, message: impl Into<String>) -> Self {
        Self { code: code.into(), message: message.into(), details: Vec::new() }
    }

    /// Adds `RetryInfo`.
    pub fn retry_after(mut self, delay: Duration) -> Self {
        let seconds = delay.as_secs().try_into().unwrap_or(i64::MAX);
        let delay = ProtoDuration { seconds, nanos: delay.subsec_nanos().cast_signed() };
        let value = RetryInfo { retry_delay: Some(delay) }.encode_to_vec();
        self.details.push(Any { type_url: RETRY_INFO_TYPE.into(), value });
        self
    }
}

impl From<RpcStatus> for Status {
    fn from(status: RpcStatus) -> Self {
        let details = if status.details.is_empty() { Vec::new() } else { status.encode_to_vec() };
        Self::with_details(status.code.into(), status.message, details.into())
    }
}

/// The delay in a status's `RetryInfo`, if it has one.
pub fn retry_delay(status: &Status) -> Option<Duration> {
    let details = RpcStatus::decode(status.details()).ok()?.details;
    let info = details.iter().find(|any| any.type_url.ends_with("/google.rpc.RetryInfo"))?;
    let delay = RetryInfo::decode(&info.value[..]).ok()?.retry_delay.unwrap_or_default();
    let seconds = Duration::from_secs(delay.seconds.try_into().unwrap_or(0));
    Some(seconds.saturating_add(Duration::from_nanos(delay.nanos.try_into().unwrap_or(0))))
}

/// `UNAVAILABLE` if it is retryable and `INTERNAL` if not, with any delay as `RetryInfo`.
pub fn refusal_to_status(refusal: &Refusal) -> Status {
    let code = match refusal.kind {
        RefusalKind::Retryable => Code::Unavailable,
        RefusalKind::Permanent => Code::Internal,
    };
    let status = RpcStatus::new(code, &*refusal.message);
    refusal.retry_after.into_iter().fold(status, RpcStatus::retry_after).into()
}

impl From<BodyError> for Status {
    fn from(error: BodyError) -> Self {
        let code = match &error {
            BodyError::TooLarge(_) => Code::ResourceExhausted,
            BodyError::Malformed(_) => Code::Internal,
            BodyError::Cut(_) | BodyError::TooSlow | BodyError::Refused(_) => Code::Unavailable,
        };
        let mut status = Self::new(code, error.to_string());
        status.set_source(std::sync::Arc::new(error));
        status
    }
}
