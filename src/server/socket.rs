//! A caller's socket, shared between hyper and the task that drives it.

use std::{
    io::{self, IoSlice, Write},
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use parking_lot::Mutex;
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::TcpStream,
    task::coop,
};
use tokio_rustls::server::TlsStream;

/// Counts as one of tokio's operations, so that a task yields after writing a megabyte.
const BYTES_PER_OPERATION: usize = 8 * 1024;

pub(super) trait Stream: AsyncRead + AsyncWrite + Unpin + Send + 'static {
    /// Takes what it can of `data` without a system call.
    fn queue(&mut self, _data: &[IoSlice]) -> io::Result<usize> {
        Ok(0)
    }
}

impl Stream for TcpStream {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send + 'static> Stream for TlsStream<T> {
    fn queue(&mut self, data: &[IoSlice]) -> io::Result<usize> {
        self.get_mut().1.writer().write_vectored(data)
    }
}

pub(super) struct Socket<S>(Arc<Mutex<State<S>>>);

struct State<S> {
    stream: S,
    /// HTTP/2 flushes after every frame. Putting that off until its connection has nothing more
    /// to do turns a system call for each frame into one for each turn.
    gathers: bool,
    has_queued: bool,
    has_written: bool,
}

impl<S: Stream> Socket<S> {
    pub(super) fn new(stream: S, gathers: bool) -> Self {
        Self(Arc::new(Mutex::new(State { stream, gathers, has_queued: false, has_written: false })))
    }

    pub(super) fn share(&self) -> Self {
        Self(self.0.clone())
    }

    /// Sends what was gathered. The driver must call this after each poll of the connection.
    pub(super) fn poll_send(&self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.0.lock().poll_send(context)
    }

    /// Whether anything was written since the last time of asking.
    pub(super) fn take_progress(&self) -> bool {
        std::mem::take(&mut self.0.lock().has_written)
    }
}

impl<S: Stream> State<S> {
    fn poll_send(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        if self.has_queued {
            ready!(Pin::new(&mut self.stream).poll_flush(context))?;
            self.has_queued = false;
        }
        Poll::Ready(Ok(()))
    }

    fn poll_write(&mut self, context: &mut Context<'_>, data: &[IoSlice]) -> Poll<io::Result<usize>> {
        while self.gathers {
            match self.stream.queue(data)? {
                0 if self.has_queued => ready!(self.poll_send(context))?,
                0 => break,
                queued => {
                    self.has_queued = true;
                    return Poll::Ready(Ok(queued));
                }
            }
        }
        self.has_queued = self.gathers;
        Pin::new(&mut self.stream).poll_write_vectored(context, data)
    }
}

/// tokio ends a task's turn after 128 operations of any size, in which one large answer would hold up all others.
fn spend_budget(context: &mut Context<'_>, bytes: usize) {
    for _ in (0..bytes / BYTES_PER_OPERATION).take_while(|_| coop::has_budget_remaining()) {
        if let Poll::Ready(operation) = coop::poll_proceed(context) {
            operation.made_progress();
        }
    }
}

impl<S: Stream> AsyncRead for Socket<S> {
    fn poll_read(self: Pin<&mut Self>, context: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0.lock().stream).poll_read(context, buffer)
    }
}

impl<S: Stream> AsyncWrite for Socket<S> {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context<'_>, data: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(data)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        data: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        let mut state = self.0.lock();
        let written = ready!(state.poll_write(context, data));
        state.has_written = true;
        spend_budget(context, *written.as_ref().unwrap_or(&0));
        Poll::Ready(written)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let mut state = self.0.lock();
        if state.gathers { Poll::Ready(Ok(())) } else { Pin::new(&mut state.stream).poll_flush(context) }
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let mut state = self.0.lock();
        ready!(state.poll_send(context))?;
        Pin::new(&mut state.stream).poll_shutdown(context)
    }
}
