//! Reading a message from the network within limits of size and memory.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use deepspan_core::data::Refusal;
use deepspan_core::engine::{MemoryBudget, Reservation};
use http::StatusCode;
use http_body::Body;
use hyper::body::Incoming;

use crate::Compression;

/// The most that is set aside for a body before it has arrived.
const UNCOUNTED_ROOM: usize = 1 << 20;

/// Why a message could not be read.
#[derive(Debug, thiserror::Error)]
pub enum BodyError {
    /// It is over this many bytes, before or after decompression.
    #[error("the message is larger than the limit of {0} bytes")]
    TooLarge(usize),
    /// Its framing or compression is invalid, for this reason.
    #[error("{0}")]
    Malformed(String),
    /// The stream failed before the message's end, for this reason.
    #[error("the message was cut short: {0}")]
    Cut(String),
    /// The client did not send it in the time allowed.
    #[error("the message arrived too slowly")]
    TooSlow,
    /// There is no memory for it now.
    #[error(transparent)]
    Refused(#[from] Refusal),
}

impl BodyError {
    /// The label of this error in self-metrics.
    pub(crate) fn reason(&self) -> &'static str {
        match self {
            Self::TooLarge(_) => "too_large",
            Self::Malformed(_) => "malformed",
            Self::Cut(_) => "cut",
            Self::TooSlow => "too_slow",
            Self::Refused(_) => "memory",
        }
    }

    /// What to answer with. Only the errors that a retry can mend get 503.
    pub fn http_status(&self) -> StatusCode {
        match self {
            Self::TooLarge(_) => StatusCode::PAYLOAD_TOO_LARGE,
            Self::Malformed(_) | Self::Cut(_) => StatusCode::BAD_REQUEST,
            // OTLP clients would drop their data on a 408.
            Self::TooSlow | Self::Refused(_) => StatusCode::SERVICE_UNAVAILABLE,
        }
    }
}

impl From<hyper::Error> for BodyError {
    fn from(error: hyper::Error) -> Self {
        Self::Cut(crate::describe(&error))
    }
}

/// A whole message. It counts against the memory budget until this is dropped.
#[derive(Debug)]
pub struct Received {
    /// After decompression.
    pub bytes: Bytes,
    /// Keep it for as long as `bytes` is held.
    pub reservation: Reservation,
}

/// A body on its way in.
pub(crate) trait Arriving {
    /// The length that its sender has stated, or zero.
    fn announced(&self) -> usize;

    /// Adds its next part to `out`, and says whether there may be more.
    fn poll_append(
        &mut self,
        cx: &mut Context<'_>,
        out: &mut Vec<u8>,
    ) -> Poll<Result<bool, BodyError>>;
}

impl Arriving for Incoming {
    fn announced(&self) -> usize {
        usize::try_from(self.size_hint().lower()).unwrap_or(usize::MAX)
    }

    /// Copies, so as not to pin the connection's buffer.
    fn poll_append(
        &mut self,
        cx: &mut Context<'_>,
        out: &mut Vec<u8>,
    ) -> Poll<Result<bool, BodyError>> {
        let frame = ready!(Pin::new(&mut *self).poll_frame(cx)).transpose()?;
        if let Some(data) = frame.as_ref().and_then(|frame| frame.data_ref()) {
            out.extend_from_slice(data);
        }
        Poll::Ready(Ok(frame.is_some() && !self.is_end_stream()))
    }
}

/// How much one message may take, before and after decompression.
#[derive(Debug, Clone)]
pub(crate) struct Allowance {
    pub limit: usize,
    pub budget: MemoryBudget,
}

impl Allowance {
    /// For responses, which must be read even when memory is short, so that queues can drain.
    pub fn unbudgeted(limit: usize) -> Self {
        Self { limit, budget: MemoryBudget::new(usize::MAX, usize::MAX) }
    }

    /// Whether a message that announces `length` bytes may be read.
    pub fn admit(&self, length: usize) -> Result<(), BodyError> {
        if length > self.limit {
            return Err(BodyError::TooLarge(self.limit));
        }
        Ok(self.budget.check(length)?)
    }

    /// Counts `bytes` more of a message.
    pub fn grow(&self, reservation: &mut Reservation, bytes: usize) -> Result<(), BodyError> {
        if reservation.bytes().saturating_add(bytes) > self.limit {
            return Err(BodyError::TooLarge(self.limit));
        }
        Ok(reservation.try_grow(bytes)?)
    }

    /// Reads all of `body`. Bytes are counted as they arrive, so that a client cannot use up the
    /// budget by announcing them. A large body is counted whole once a part has come, or many would
    /// each get half way.
    pub async fn read(
        &self,
        mut body: impl Arriving,
        compression: Compression,
    ) -> Result<Received, BodyError> {
        let announced = body.announced();
        self.admit(announced)?;
        let mut reservation = self.budget.reserve(0);
        // A large request is cut up on its way out, which for a moment takes its size again.
        let mut copy = self.budget.reserve(0);
        let mut buffer = Vec::with_capacity(announced.min(UNCOUNTED_ROOM));
        let mut has_more = true;
        while has_more {
            has_more = poll_fn(|cx| body.poll_append(cx, &mut buffer)).await?;
            let arrived = buffer.len();
            let length = if arrived > UNCOUNTED_ROOM { announced.max(arrived) } else { arrived };
            if let Some(more @ 1..) = length.checked_sub(reservation.bytes()) {
                self.grow(&mut reservation, more)?;
                if arrived > UNCOUNTED_ROOM && copy.bytes() == 0 {
                    // Capped, so that a request which fits by itself gets in when it is alone.
                    copy.try_grow(announced.min(self.budget.room().saturating_sub(announced) / 2))?;
                }
                buffer.reserve_exact(length - arrived);
            }
        }
        buffer.shrink_to_fit();
        let mut received =
            compression.decompress(Received { bytes: buffer.into(), reservation }, self)?;
        received.reservation.resize(received.reservation.bytes() + copy.bytes());
        Ok(received)
    }
}
