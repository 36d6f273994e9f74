//! The listeners, from binding them to draining them.

mod admin;
mod authority;
mod certificates;
mod connection;
mod listener;
mod same_name;
mod socket;
mod streams;
mod unread;
mod wire;

use std::{net::SocketAddr, path::PathBuf, sync::Arc, time::Duration};

use tokio_util::{sync::CancellationToken, task::TaskTracker};

use self::{certificates::Certificates, connection::DataPort, listener::Listener, same_name::SameName};
use crate::{Config, Proxy, StartError};

const ADMIN_CONNECTIONS: usize = 128;

/// A proxy with its ports bound.
pub struct Server {
    proxy: Proxy,
    data_port: Arc<DataPort>,
    certificates: Option<Arc<Certificates>>,
    data: Listener,
    admin: (Listener, axum::Router),
    connect: Option<(Listener, SameName)>,
    shutdown: Shutdown,
    drain_timeout: Duration,
}

/// Tells connections that the server is stopping, and knows when they have ended.
#[derive(Clone, Default)]
struct Shutdown {
    begun: CancellationToken,
    connections: TaskTracker,
}

impl Server {
    /// Gets everything ready and then binds, so that an open data port means a working proxy.
    pub async fn bind(config: &Config) -> Result<Self, StartError> {
        config.validate()?;
        same_name::refuse_own_upstream(config).await?;
        let certificates = needs_tls(config).then(|| Certificates::load(config).map(Arc::new)).transpose()?;
        if let Some(key) = certificates.as_ref().and_then(|certificates| certificates.exposed_key()) {
            key.protect();
        }
        let proxy = Proxy::new(config).await?;
        let shutdown = Shutdown::default();
        let data_port = Arc::new(DataPort::new(config, proxy.clone(), certificates.clone(), shutdown.begun.clone())?);
        let admin = Listener::bind("admin_listen", config.admin_listen, ADMIN_CONNECTIONS)?;
        let connect =
            config.connect_listen.map(|address| Listener::bind("connect_listen", address, config.limits.connections));
        Ok(Self {
            connect: connect.transpose()?.zip(Some(SameName::new(config, data_port.clone())?)),
            admin: (admin, admin::router(config, proxy.clone(), shutdown.begun.clone())),
            data: Listener::bind("listen", config.listen, config.limits.connections)?,
            proxy,
            data_port,
            certificates,
            shutdown,
            drain_timeout: config.limits.drain_timeout,
        })
    }

    /// Reads the files that [`Self::bind`] would, but changes and binds nothing. Gives a warning, if there is one.
    pub fn check(config: &Config) -> Result<Option<String>, StartError> {
        Proxy::check(config)?;
        // Loading would make a CA that is not there yet.
        if config.tls_cert.is_some() || needs_tls(config) && config.ca_file()?.exists() {
            return Ok(Certificates::load(config)?.exposed_key().map(|key| key.to_string()));
        }
        Ok(None)
    }

    /// The address of the data port.
    pub fn address(&self) -> SocketAddr {
        self.data.address
    }

    /// The address of the admin port.
    pub fn admin_address(&self) -> SocketAddr {
        self.admin.0.address
    }

    /// The address of the CONNECT listener.
    pub fn connect_address(&self) -> Option<SocketAddr> {
        self.connect.as_ref().map(|(listener, _)| listener.address)
    }

    /// The certificate that clients must trust, if it is our own CA's.
    pub fn ca_file(&self) -> Option<PathBuf> {
        self.certificates.as_ref()?.ca_file()
    }

    /// Serves until `stop`, and then lets the requests in flight finish.
    pub async fn run(self, stop: impl Future<Output = ()>) {
        let Self { proxy, data_port, certificates, data, admin: (admin, router), connect, shutdown, drain_timeout } =
            self;
        // These two last through the drain, so that probes and scrapes still get answers.
        let background = Shutdown::default();
        tokio::spawn(
            admin.accept_all(background.clone(), move |stream, peer| admin::serve(router.clone(), stream, peer)),
        );
        if let Some(certificates) = certificates {
            tokio::spawn(background.begun.clone().run_until_cancelled_owned(certificates.keep_current()));
        }
        shutdown.connections.spawn(data.accept(shutdown.clone(), move |accepted| data_port.clone().serve(accepted)));
        if let Some((listener, same_name)) = connect {
            let same_name = Arc::new(same_name);
            shutdown
                .connections
                .spawn(listener.accept(shutdown.clone(), move |accepted| same_name.clone().serve(accepted)));
        }

        stop.await;
        tracing::info!("draining");
        shutdown.begun.cancel();
        proxy.release_polls();
        shutdown.connections.close();
        let drained = async {
            shutdown.connections.wait().await;
            proxy.finish_writes().await;
        };
        if tokio::time::timeout(drain_timeout, drained).await.is_err() {
            tracing::warn!("requests were still in flight at the end of limits.drain_timeout");
        }
        background.begun.cancel();
    }
}

fn needs_tls(config: &Config) -> bool {
    !config.plain_http || config.connect_listen.is_some()
}
