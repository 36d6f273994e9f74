//! Accepts connections, up to a limit.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use tokio::{
    net::{TcpListener, TcpSocket, TcpStream},
    sync::Semaphore,
};

use super::Shutdown;
use crate::StartError;

/// This many connections past the limit are told why they are refused. Further ones are just closed.
const REFUSALS_AT_ONCE: usize = 64;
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

    pub(super) async fn accept<F>(self, shutdown: Shutdown, serve: impl Fn(Accepted) -> F)
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let (places, refusals) = (Arc::new(Semaphore::new(self.limit)), Arc::new(Semaphore::new(REFUSALS_AT_ONCE)));
        while let Some(accepted) = shutdown.begun.run_until_cancelled(self.socket.accept()).await {
            let (stream, peer) = match accepted {
                Ok(accepted) => accepted,
                Err(error) => {
                    tracing::warn!(address = %self.address, %error, "cannot accept a connection");
                    tokio::time::sleep(PAUSE_AFTER_ERROR).await;
                    continue;
                }
            };
            let place = places.clone().try_acquire_owned();
            let is_over_limit = place.is_err();
            let Ok(place) = place.or_else(|_| refusals.clone().try_acquire_owned()) else { continue };
            // Fails only if the peer has gone, which serving finds out.
            let _ = stream.set_nodelay(true);
            let connection = Box::pin(serve(Accepted { stream, peer, is_over_limit }));
            shutdown.connections.spawn(async move {
                connection.await;
                drop(place);
            });
        }
    }
}
