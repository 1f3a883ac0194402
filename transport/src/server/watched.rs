//! The stream that hyper reads, which tells its connection when bytes arrive.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::Connection;
use super::authority::AuthorityRepair;
use crate::net::Stream;

const HTTP2_START: &[u8] = b"PRI * ";

pub(super) struct Watched {
    stream: Stream,
    connection: Arc<Connection>,
    is_http2: Option<bool>,
    repair: AuthorityRepair,
    /// What has been read but not passed on, of which the first `repaired` bytes are ready.
    held: Vec<u8>,
    repaired: usize,
}

impl Watched {
    pub fn new(stream: Stream, connection: Arc<Connection>, already_read: Vec<u8>) -> Self {
        let is_http2 = (!already_read.is_empty()).then(|| already_read.starts_with(HTTP2_START));
        let (mut repair, mut held) = (AuthorityRepair::new(), already_read);
        let repaired = if is_http2 == Some(true) { repair.apply(&mut held) } else { held.len() };
        connection.owes_headers.store(is_http2 != Some(true), Relaxed);
        Self { stream, connection, is_http2, repair, held, repaired }
    }
}

impl AsyncRead for Watched {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let (this, start) = (self.get_mut(), buffer.filled().len());
        while this.repaired == 0 {
            ready!(Pin::new(&mut this.stream).poll_read(cx, buffer))?;
            let arrived = &mut buffer.filled_mut()[start..];
            // An idle HTTP/2 client sends pings and settings, which promise no request.
            let is_http2 = *this.is_http2.get_or_insert_with(|| arrived.starts_with(HTTP2_START));
            this.connection.owes_headers.store(!is_http2, Relaxed);
            if !is_http2 || arrived.is_empty() {
                return Poll::Ready(Ok(()));
            }
            let done = if this.held.is_empty() { this.repair.apply(arrived) } else { 0 };
            this.held.extend_from_slice(&arrived[done..]);
            buffer.set_filled(start + done);
            if done > 0 {
                return Poll::Ready(Ok(()));
            }
            this.repaired = this.repair.apply(&mut this.held);
        }
        let length = this.repaired.min(buffer.remaining());
        buffer.put_slice(&this.held[..length]);
        (this.held, this.repaired) = (this.held.split_off(length), this.repaired - length);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Watched {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        data: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, data)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        data: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write_vectored(cx, data)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
