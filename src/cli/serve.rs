//! `armcache serve`.

use std::io::{self, IsTerminal, Write};

use tokio::signal::unix::{SignalKind, signal};
use tower::BoxError;
use tracing::Level;
use tracing_subscriber::{
    filter::{LevelFilter, Targets},
    fmt,
    prelude::*,
};

use crate::{
    Config, Server,
    config::{LogConfig, LogFormat},
};

pub(super) async fn run(config: &Config) -> Result<(), BoxError> {
    start_logging(&config.log, config.shadow)?;
    if let Err(error) = rlimit::increase_nofile_limit(u64::MAX) {
        tracing::warn!(%error, "cannot raise the limit on open files");
    }
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let server = Server::bind(config).await?;
    // The proxy is of use even if nobody reads this.
    let _ = announce(config, &server);
    tracing::info!(version = env!("CARGO_PKG_VERSION"), upstream = %config.upstream_origin(), shadow = config.shadow, "serving");

    let (stop, stopped) = tokio::sync::oneshot::channel();
    let signals = async {
        let mut next_signal = async || tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} };
        next_signal().await;
        let _ = stop.send(());
        next_signal().await;
    };
    tokio::select! {
        () = server.run(async { stopped.await.unwrap_or_default() }) => Ok(()),
        () = signals => Err("stopped by a second signal, before the drain was over".into()),
    }
}

fn announce(config: &Config, server: &Server) -> io::Result<()> {
    let scheme = if config.plain_http { "http" } else { "https" };
    let mut lines = vec![format!("endpoint: {scheme}://{}", server.address())];
    lines.extend(server.ca_file().map(|file| format!("ca: {}", file.display())));
    lines.extend(server.connect_address().map(|address| format!("connect: http://{address}")));
    lines.push(format!("admin: http://{}", server.admin_address()));
    writeln!(io::stdout(), "{}", lines.join("\n"))
}

fn start_logging(config: &LogConfig, is_shadow: bool) -> Result<(), BoxError> {
    let level: Level = config.level.parse()?;
    // Libraries stay at warnings: below that, they print whole requests.
    let mut filter = Targets::new().with_target("armcache", level).with_default(level.min(Level::WARN));
    if is_shadow {
        // The trial's twin runs the cache's layers, whose lines would tell of things that did not happen.
        filter = filter
            .with_targets(["layer", "quota", "tombstones"].map(|name| (format!("armcache::{name}"), LevelFilter::OFF)))
            .with_targets(["observe", "charge", "links"].map(|name| (format!("armcache::layer::{name}"), level)));
    }
    let lines = fmt::layer().with_writer(io::stderr).with_target(false);
    let lines = match config.format {
        LogFormat::Text => lines.with_ansi(io::stderr().is_terminal()).boxed(),
        LogFormat::Json => lines.json().flatten_event(true).boxed(),
    };
    Ok(tracing_subscriber::registry().with(lines).with(filter).try_init()?)
}
