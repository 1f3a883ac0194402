//! The usual HTTP/1.1 request, a POST of a stated length, served without hyper.
//!
//! hyper reads a body into a buffer that stays with the connection, from which it must be copied.
//! Here it is read straight to its place, and an idle connection holds 4 KiB. At the first request
//! of any other kind, or with any fault, the connection goes to hyper for good.

use std::future::poll_fn;
use std::io::{self, Write as _};
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};
use std::time::SystemTime;

use bytes::{BufMut, Bytes};
use http::header::{
    CONNECTION, CONTENT_LENGTH, DATE, EXPECT, HeaderName, TRANSFER_ENCODING, UPGRADE,
};
use http::{HeaderValue, Method, Request, Response, StatusCode};
use http_body_util::BodyExt;
use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::connection::{Connection, OpenRequest};
use super::request_body::MAX_DISCARD_TIME;
use super::{RequestBody, ResponseBody};
use crate::net::Stream;

/// hyper takes a request with a longer head, or with more headers.
const HEAD_BYTES: usize = 4 << 10;
const MAX_HEADERS: usize = 32;
/// The most of a body that is read before it is counted against the memory budget.
const READ_BYTES: usize = 256 << 10;

/// A connection's stream, which the body of its current request also reads.
pub(super) struct Input {
    stream: Stream,
    /// Read, and not yet used.
    buffered: Vec<u8>,
    /// Of the current request, including what is buffered.
    pub body_left: usize,
}

impl Input {
    /// Adds the next part of the body to `out`.
    pub fn poll_body(&mut self, cx: &mut Context<'_>, out: &mut Vec<u8>) -> Poll<io::Result<()>> {
        let mut count = self.body_left.min(self.buffered.len());
        out.extend_from_slice(&self.buffered[..count]);
        self.buffered.drain(..count);
        if count == 0 && self.body_left > 0 {
            let most = self.body_left.min(READ_BYTES);
            out.reserve(most);
            count = ready!(pin!(self.stream.read_buf(&mut out.limit(most))).poll(cx))?;
            if count == 0 {
                return Poll::Ready(Err(io::ErrorKind::UnexpectedEof.into()));
            }
        }
        self.body_left -= count;
        Poll::Ready(Ok(()))
    }

    /// Reads towards the next head. False if the client has gone.
    fn poll_more(&mut self, cx: &mut Context<'_>) -> Poll<bool> {
        let room = HEAD_BYTES - self.buffered.len();
        let mut buffer = (&mut self.buffered).limit(room);
        pin!(self.stream.read_buf(&mut buffer)).poll(cx).map(|read| matches!(read, Ok(1..)))
    }

    /// Ready if the client hangs up while it waits for an answer.
    fn poll_hang_up(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let is_waiting = self.body_left == 0 && self.buffered.is_empty();
        if is_waiting && !ready!(self.poll_more(cx)) { Poll::Ready(()) } else { Poll::Pending }
    }
}

enum Head {
    Incomplete,
    Unusual,
    Post { request: Request<()>, head_bytes: usize, body_bytes: usize },
}

/// Serves requests until the connection ends, or until one is for hyper: then it returns the
/// stream, and what it has read of that request.
pub(super) async fn serve(
    connection: &Arc<Connection>,
    stream: Stream,
) -> Option<(Stream, Vec<u8>)> {
    let buffered = Vec::with_capacity(HEAD_BYTES);
    let input = Arc::new(Mutex::new(Input { stream, buffered, body_left: 0 }));
    while let Some(request) = poll_fn(|cx| poll_head(&mut input.lock(), connection, cx)).await? {
        let open = Arc::new(OpenRequest::new(connection));
        let read_timeout = connection.server.rules.read_timeout;
        let request =
            request.map(|()| RequestBody::direct(input.clone(), open.clone(), read_timeout));
        let mut responding = connection.server.protocol.respond(request, connection);
        let response = poll_fn(|cx| match responding.as_mut().poll(cx) {
            Poll::Ready(response) => Poll::Ready(Some(response)),
            Poll::Pending => input.lock().poll_hang_up(cx).map(|()| None),
        });
        let response = response.await?;
        // A client that does not read its answer is idle, and may be closed for that.
        drop(open);
        let says_close = response.headers().get(CONNECTION).is_some_and(|it| it == "close");
        let is_last = says_close || connection.is_closing.load(Relaxed);
        write(&input, encode(response, is_last).await?).await.ok()?;
        let is_reusable = input.lock().body_left == 0
            || matches!(tokio::time::timeout(MAX_DISCARD_TIME, discard(&input)).await, Ok(Ok(())));
        if is_last || !is_reusable {
            let _ = poll_fn(|cx| pin!(input.lock().stream.shutdown()).poll(cx)).await;
            return None;
        }
    }
    let Input { stream, buffered, .. } = Arc::into_inner(input)?.into_inner();
    Some((stream, buffered))
}

/// None if the connection is over, and `Some(None)` if the next request is for hyper.
fn poll_head(
    input: &mut Input,
    connection: &Connection,
    cx: &mut Context<'_>,
) -> Poll<Option<Option<Request<()>>>> {
    loop {
        if !input.buffered.is_empty() {
            connection.owes_headers.store(true, Relaxed);
            match parse(&input.buffered) {
                Head::Incomplete if input.buffered.len() < HEAD_BYTES => {}
                Head::Incomplete | Head::Unusual => return Poll::Ready(Some(None)),
                Head::Post { request, head_bytes, body_bytes } => {
                    input.buffered.drain(..head_bytes);
                    input.body_left = body_bytes;
                    return Poll::Ready(Some(Some(request)));
                }
            }
        }
        match input.poll_more(cx) {
            Poll::Ready(true) => {}
            Poll::Pending if !input.buffered.is_empty() || !connection.is_closing.load(Relaxed) => {
                return Poll::Pending;
            }
            _ => return Poll::Ready(None),
        }
    }
}

fn parse(bytes: &[u8]) -> Head {
    let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
    let mut parsed = httparse::Request::new(&mut headers);
    match parsed.parse(bytes) {
        Ok(httparse::Status::Partial) => Head::Incomplete,
        Ok(httparse::Status::Complete(length)) => {
            plain_post(&parsed, &bytes[..length]).unwrap_or(Head::Unusual)
        }
        Err(_) => Head::Unusual,
    }
}

/// Takes only what leaves no doubt about where the body ends and whether the connection goes on.
fn plain_post(parsed: &httparse::Request<'_, '_>, head: &[u8]) -> Option<Head> {
    if (parsed.method?, parsed.version?) != ("POST", 1) {
        return None;
    }
    // One copy, which the path and the values share.
    let copy = Bytes::copy_from_slice(head);
    let part = |inner: &[u8]| {
        let start = inner.as_ptr().addr().checked_sub(head.as_ptr().addr())?;
        (start + inner.len() <= copy.len()).then(|| copy.slice(start..start + inner.len()))
    };
    let mut request = Request::new(());
    *request.method_mut() = Method::POST;
    *request.uri_mut() = http::Uri::from_maybe_shared(part(parsed.path?.as_bytes())?).ok()?;
    request.headers_mut().reserve(parsed.headers.len());
    let mut body_bytes = None;
    for header in &*parsed.headers {
        let name = HeaderName::from_bytes(header.name.as_bytes()).ok()?;
        let is_usual = match name {
            TRANSFER_ENCODING | EXPECT | UPGRADE => false,
            CONNECTION => header.value.eq_ignore_ascii_case(b"keep-alive"),
            CONTENT_LENGTH => {
                let length: u32 = str::from_utf8(header.value).ok()?.parse().ok()?;
                header.value[0] != b'+' && body_bytes.replace(length as usize).is_none()
            }
            _ => true,
        };
        let value =
            HeaderValue::from_maybe_shared(part(header.value)?).ok().filter(|_| is_usual)?;
        request.headers_mut().append(name, value);
    }
    Some(Head::Post { request, head_bytes: head.len(), body_bytes: body_bytes? })
}

async fn encode(response: Response<ResponseBody>, is_last: bool) -> Option<Vec<u8>> {
    let (head, body) = response.into_parts();
    let body = body.collect().await.ok()?.to_bytes();
    let mut out = Vec::with_capacity(256 + body.len());
    let mut line = |parts: &[&[u8]]| {
        parts.iter().for_each(|part| out.extend_from_slice(part));
        out.extend_from_slice(b"\r\n");
    };
    let reason = head.status.canonical_reason().unwrap_or_default();
    line(&[b"HTTP/1.1 ", head.status.as_str().as_bytes(), b" ", reason.as_bytes()]);
    for (name, value) in &head.headers {
        if !matches!(*name, CONTENT_LENGTH | TRANSFER_ENCODING) {
            line(&[name.as_ref(), b": ", value.as_bytes()]);
        }
    }
    if is_last && !head.headers.contains_key(CONNECTION) {
        line(&[b"connection: close"]);
    }
    let has_body = !matches!(head.status, StatusCode::NO_CONTENT | StatusCode::NOT_MODIFIED);
    if has_body {
        line(&[b"content-length: ", itoa::Buffer::new().format(body.len()).as_bytes()]);
    }
    if !head.headers.contains_key(DATE) {
        write!(out, "date: {}\r\n", httpdate::HttpDate::from(SystemTime::now())).ok()?;
    }
    out.extend_from_slice(b"\r\n");
    if has_body {
        out.extend_from_slice(&body);
    }
    Some(out)
}

async fn write(input: &Mutex<Input>, response: Vec<u8>) -> io::Result<()> {
    let mut rest = &response[..];
    while !rest.is_empty() {
        match poll_fn(|cx| pin!(input.lock().stream.write(rest)).poll(cx)).await? {
            0 => return Err(io::ErrorKind::WriteZero.into()),
            count => rest = &rest[count..],
        }
    }
    poll_fn(|cx| pin!(input.lock().stream.flush()).poll(cx)).await
}

/// Closing the connection under a client that is still writing would lose the answer.
async fn discard(input: &Mutex<Input>) -> io::Result<()> {
    while input.lock().body_left > 0 {
        // A client that stalls here holds no buffer.
        poll_fn(|cx| input.lock().poll_body(cx, &mut Vec::new())).await?;
    }
    Ok(())
}
