//! A request's body, which must keep arriving.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http_body::{Body, Frame};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use parking_lot::Mutex;
use tokio::time::{Instant, Sleep, sleep, timeout};

use super::connection::OpenRequest;
use super::plain_posts::Input;
use crate::BodyError;
use crate::body::Arriving;

/// Without a `read_timeout`, a client must send `MIN_PROGRESS` bytes in each `PROGRESS_PERIOD`.
const PROGRESS_PERIOD: Duration = Duration::from_secs(10);
const MIN_PROGRESS: usize = 16 << 10;
pub(super) const MAX_DISCARD_TIME: Duration = Duration::from_secs(2);

enum Source {
    Hyper(Incoming),
    Direct(Arc<Mutex<Input>>),
}

pub(crate) struct RequestBody {
    /// None once it has ended or failed.
    source: Option<(Source, Arc<OpenRequest>)>,
    read_timeout: Option<Duration>,
    /// Set at the first wait, which most small requests never have.
    deadline: Option<Pin<Box<Sleep>>>,
    progress: usize,
}

impl RequestBody {
    pub(super) fn new(body: Incoming, open: Arc<OpenRequest>, timeout: Option<Duration>) -> Self {
        Self::of(Source::Hyper(body), open, timeout)
    }

    pub(super) fn direct(
        input: Arc<Mutex<Input>>,
        open: Arc<OpenRequest>,
        timeout: Option<Duration>,
    ) -> Self {
        Self::of(Source::Direct(input), open, timeout)
    }

    fn of(source: Source, open: Arc<OpenRequest>, read_timeout: Option<Duration>) -> Self {
        Self { source: Some((source, open)), read_timeout, deadline: None, progress: 0 }
    }

    fn poll_too_slow(&mut self, cx: &mut Context<'_>) -> Poll<BodyError> {
        let period = self.read_timeout.unwrap_or(PROGRESS_PERIOD);
        let deadline = self.deadline.get_or_insert_with(|| Box::pin(sleep(period)));
        loop {
            ready!(deadline.as_mut().poll(cx));
            if self.read_timeout.is_some() || std::mem::take(&mut self.progress) < MIN_PROGRESS {
                return Poll::Ready(BodyError::TooSlow);
            }
            deadline.as_mut().reset(Instant::now() + period);
        }
    }
}

impl Arriving for RequestBody {
    fn announced(&self) -> usize {
        match &self.source {
            Some((Source::Hyper(body), _)) => body.announced(),
            Some((Source::Direct(input), _)) => input.lock().body_left,
            None => 0,
        }
    }

    fn poll_append(
        &mut self,
        cx: &mut Context<'_>,
        out: &mut Vec<u8>,
    ) -> Poll<Result<bool, BodyError>> {
        let before = out.len();
        let appended = match &mut self.source {
            Some((Source::Hyper(body), _)) => body.poll_append(cx, out),
            Some((Source::Direct(input), _)) => {
                let mut input = input.lock();
                let read = input.poll_body(cx, out).map_ok(|()| input.body_left > 0);
                read.map_err(|error| BodyError::Cut(error.to_string()))
            }
            None => return Poll::Ready(Ok(false)),
        };
        self.progress += out.len() - before;
        let has_more = match appended {
            Poll::Ready(has_more) => has_more,
            Poll::Pending => Err(ready!(self.poll_too_slow(cx))),
        };
        if !matches!(has_more, Ok(true)) {
            self.source = None;
        }
        Poll::Ready(has_more)
    }
}

/// For gRPC, which always comes through hyper.
impl Body for RequestBody {
    type Data = Bytes;
    type Error = BodyError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BodyError>>> {
        let Some((Source::Hyper(body), _)) = &mut self.source else { return Poll::Ready(None) };
        let last = match Pin::new(body).poll_frame(cx) {
            Poll::Ready(Some(Ok(frame))) => {
                self.progress += frame.data_ref().map_or(0, Bytes::len);
                return Poll::Ready(Some(Ok(frame)));
            }
            Poll::Ready(Some(Err(error))) => Some(Err(error.into())),
            Poll::Ready(None) => None,
            Poll::Pending => Some(Err(ready!(self.poll_too_slow(cx)))),
        };
        self.source = None;
        Poll::Ready(last)
    }
}

/// Discards the rest of a refused request. Closing the connection under a client that is still
/// writing would lose the answer, and with it whether to retry.
impl Drop for RequestBody {
    fn drop(&mut self) {
        if let Some((Source::Hyper(mut body), open)) = self.source.take()
            && !body.is_end_stream()
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            runtime.spawn(timeout(MAX_DISCARD_TIME, async move {
                while let Some(Ok(_)) = body.frame().await {}
                drop(open);
            }));
        }
    }
}
