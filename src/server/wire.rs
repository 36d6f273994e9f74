//! The byte stream under TLS, used with as few and as cheap system calls as can be.

use std::{
    io::{self, IoSlice},
    ops::Range,
    pin::Pin,
    task::{Context, Poll, ready},
};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

/// rustls reads 4 KiB at a time, which is two requests with their tokens.
const READ_AHEAD: usize = 32 * 1024;

pub(crate) struct Wire<S> {
    stream: S,
    /// Empty until [`Self::read_ahead`]: one request at a time gains nothing for the copy.
    ahead: Box<[u8]>,
    unread: Range<usize>,
}

impl<S> Wire<S> {
    pub(crate) fn new(stream: S) -> Self {
        Self { stream, ahead: Box::default(), unread: 0..0 }
    }

    pub(crate) fn read_ahead(&mut self) {
        self.ahead = vec![0; READ_AHEAD].into();
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for Wire<S> {
    fn poll_read(self: Pin<&mut Self>, context: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let Self { stream, ahead, unread } = self.get_mut();
        if ahead.is_empty() {
            return Pin::new(stream).poll_read(context, buffer);
        }
        if Range::is_empty(unread) {
            let mut ahead = ReadBuf::new(ahead);
            ready!(Pin::new(stream).poll_read(context, &mut ahead))?;
            *unread = 0..ahead.filled().len();
        }
        let end = unread.end.min(unread.start + buffer.remaining());
        buffer.put_slice(&ahead[std::mem::replace(&mut unread.start, end)..end]);
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Wire<S> {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, data: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(context, data)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        data: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        match data {
            // `send` skips the file layer that `writev` goes through.
            [record] => self.poll_write(context, record),
            _ => Pin::new(&mut self.stream).poll_write_vectored(context, data),
        }
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
