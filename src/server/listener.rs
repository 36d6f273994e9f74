//! Accepts connections, up to a limit that no one address can use up.

use std::{
    cmp::Reverse,
    net::{IpAddr, SocketAddr},
    time::Duration,
};

use tokio::{
    net::{TcpListener, TcpSocket, TcpStream},
    task::AbortHandle,
};

use super::Shutdown;
use crate::{
    StartError,
    message::{Budget, Party},
};

/// This many connections past the limit are told why they are refused. Further ones are just closed.
const REFUSALS_AT_ONCE: u64 = 96;
const BACKLOG: u32 = 4096;
/// Out of file descriptors, most likely, which trying again at once would not cure.
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(100);

pub(super) struct Listener {
    pub(super) address: SocketAddr,
    socket: TcpListener,
    limit: usize,
}

pub(super) struct Accepted {
    pub(super) stream: TcpStream,
    pub(super) peer: SocketAddr,
    pub(super) is_over_limit: bool,
}

impl Listener {
    pub(super) fn bind(setting: &str, address: SocketAddr, limit: usize) -> Result<Self, StartError> {
        let bind = || {
            let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
            socket.set_reuseaddr(true)?;
            socket.bind(address)?;
            let socket = socket.listen(BACKLOG)?;
            std::io::Result::Ok(Self { address: socket.local_addr()?, socket, limit })
        };
        bind().map_err(|error| StartError::new(format!("{setting} {address}"), error))
    }

    /// Refuses a connection that is past its address's share.
    pub(super) async fn accept<F>(self, shutdown: Shutdown, serve: impl Fn(Accepted) -> F)
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let (places, refusals) = (Budget::new(self.limit as u64), Budget::new(REFUSALS_AT_ONCE));
        while let Some((stream, peer)) = self.next(&shutdown).await {
            let party = Party::at(peer.ip());
            let place = places.take(party, 1);
            let is_over_limit = place.is_none();
            let Some(place) = place.or_else(|| refusals.take(party, 1)) else { continue };
            let connection = Box::pin(serve(Accepted { stream, peer, is_over_limit }));
            shutdown.connections.spawn(async move {
                connection.await;
                drop(place);
            });
        }
    }

    /// Refuses nobody: at the limit, the address with the most connections loses its oldest.
    /// A probe must get through even from the address of whatever fills the port.
    pub(super) async fn accept_all<F>(self, shutdown: Shutdown, serve: impl Fn(TcpStream, SocketAddr) -> F)
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let mut open = Vec::<(IpAddr, AbortHandle)>::new();
        while let Some((stream, peer)) = self.next(&shutdown).await {
            open.retain(|(_, task)| !task.is_finished());
            if open.len() >= self.limit {
                let count = |at: usize| open.iter().filter(|(address, _)| *address == open[at].0).count();
                let oldest = (0..open.len()).min_by_key(|&at| Reverse(count(at))).unwrap_or_default();
                open.remove(oldest).1.abort();
            }
            open.push((peer.ip(), shutdown.connections.spawn(serve(stream, peer)).abort_handle()));
        }
    }

    /// `None` once the server is stopping.
    async fn next(&self, shutdown: &Shutdown) -> Option<(TcpStream, SocketAddr)> {
        loop {
            match shutdown.begun.run_until_cancelled(self.socket.accept()).await? {
                Ok((stream, peer)) => {
                    // Fails only if the peer has gone, which serving finds out.
                    let _ = stream.set_nodelay(true);
                    return Some((stream, peer));
                }
                Err(error) => tracing::warn!(address = %self.address, %error, "cannot accept a connection"),
            }
            tokio::time::sleep(PAUSE_AFTER_ERROR).await;
        }
    }
}
