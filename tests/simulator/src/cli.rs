//! The command line of `cargo run --example simulator`.

use std::{
    fs, io,
    net::SocketAddr,
    path::{Path, PathBuf},
    process::ExitCode,
    time::Duration,
};

use bytesize::ByteSize;
use clap::Parser;
use humantime::parse_duration;
use serde_json::json;
use tokio::signal::unix::{SignalKind, signal};

use crate::{
    Config, GROUP, LOCATION, Latency, Role, SUBSCRIPTION, ScaleSet, Simulator, TENANT, Tls, random::guid,
    scale_set::MAX_CAPACITY,
};

/// Serves a simulated Azure Resource Manager on loopback. Once it is ready, it prints one line of
/// JSON with its URL, ids and tokens.
#[derive(Parser)]
#[command(name = "simulator", after_help = include_str!("../controls.md"))]
struct Flags {
    /// Loopback address to listen on
    #[arg(long, default_value = "127.0.0.1:0")]
    listen: SocketAddr,
    /// Serve TLS from a new CA
    #[arg(long, conflicts_with = "tls_cert")]
    tls: bool,
    /// Where to write the new CA [default: a temporary file]
    #[arg(long, requires = "tls")]
    ca_file: Option<PathBuf>,
    /// A further name for the new certificate; repeatable
    #[arg(long, requires = "tls")]
    tls_name: Vec<String>,
    /// Serve TLS with this PEM certificate chain
    #[arg(long, requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The PEM key of --tls-cert
    #[arg(long, requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// Scheme and authority of links [default: the listener's]
    #[arg(long)]
    origin: Option<http::Uri>,
    /// Scheme and authority of the login endpoint [default: the listener's]
    #[arg(long)]
    login_origin: Option<http::Uri>,

    /// VMs, spread over the scale sets pool0, pool1, ...
    #[arg(long, default_value_t = 60)]
    nodes: u64,
    /// Scale sets [default: as few as hold the nodes, at 1000 each]
    #[arg(long)]
    scale_sets: Option<u64>,
    /// Make the scale sets Flexible
    #[arg(long)]
    flexible: bool,
    /// Give each node a public IP
    #[arg(long)]
    node_public_ips: bool,
    /// Public IPs, named ip0, ip1, ...
    #[arg(long, default_value_t = 0)]
    public_ips: u64,
    /// Plain VMs, named vm0, vm1, ...
    #[arg(long, default_value_t = 0)]
    vms: u64,
    /// Disks, named disk0, disk1, ...
    #[arg(long, default_value_t = 0)]
    disks: u64,
    /// Least size of the unfiltered SKU list, such as 78MB
    #[arg(long, default_value = "0")]
    sku_list_size: ByteSize,

    /// Most items on a page
    #[arg(long, default_value_t = 100)]
    page_size: usize,
    /// Most items on a page of a scale set's VMs, NICs or public IPs [default: --page-size]
    #[arg(long)]
    scale_set_page_size: Option<usize>,
    /// Make every other page empty
    #[arg(long)]
    empty_pages: bool,
    /// Time to answer a member GET or a poll, such as 50ms
    #[arg(long, default_value = "0s", value_parser = parse_duration)]
    member_latency: Duration,
    /// Time to answer a page of a list
    #[arg(long, default_value = "0s", value_parser = parse_duration)]
    page_latency: Duration,
    /// Time to answer a write
    #[arg(long, default_value = "0s", value_parser = parse_duration)]
    write_latency: Duration,
    /// The most that is added at random to each latency
    #[arg(long, default_value = "0s", value_parser = parse_duration)]
    jitter: Duration,
    /// How long operations run
    #[arg(long, default_value = "1s", value_parser = parse_duration)]
    operation_duration: Duration,
    /// How long Network's operations run [default: --operation-duration]
    #[arg(long, value_parser = parse_duration)]
    network_operation_duration: Option<Duration>,
    /// The most that is added at random to each operation's length
    #[arg(long, default_value = "0s", value_parser = parse_duration)]
    operation_spread: Duration,
    /// Answer a batch of more parts than this with 202 and a link [default: none]
    #[arg(long)]
    largest_immediate_batch: Option<usize>,
    /// Retry-After for polls, in seconds
    #[arg(long, default_value_t = 1)]
    poll_retry_after: u32,
    /// Enforce the documented token buckets
    #[arg(long)]
    quota: bool,
    /// Compute refills in one lump a minute: how long after a bucket's first use the first comes
    #[arg(long, default_value = "60s", value_parser = parse_duration)]
    lump_phase: Duration,
    /// Refill Compute's buckets steadily instead
    #[arg(long, conflicts_with = "lump_phase")]
    steady_refill: bool,
    /// Charge Compute's list buckets for the first page of a list only
    #[arg(long)]
    free_later_pages: bool,
    /// Compress answers for callers that accept gzip
    #[arg(long)]
    gzip: bool,
    /// Give new VMs the lowest free instance id
    #[arg(long)]
    reuse_instance_ids: bool,
    /// Seed for latencies and ids
    #[arg(long, default_value_t = 0)]
    seed: u64,
}

/// Runs the simulator by the process's arguments, until SIGINT or SIGTERM.
pub fn main() -> ExitCode {
    let flags = Flags::parse();
    match tokio::runtime::Runtime::new().and_then(|runtime| runtime.block_on(flags.run())) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("simulator: {error}");
            ExitCode::FAILURE
        }
    }
}

impl Flags {
    async fn run(&self) -> io::Result<()> {
        let simulator = Simulator::new(self.config()?);
        let server = simulator.serve_on(self.listen, self.tls_settings()?).await?;
        let scale_sets = self.populate(&simulator)?;
        let temporary = std::env::temp_dir().join(format!("arm-simulator-{}-ca.pem", std::process::id()));
        let ca_file = self.tls.then(|| self.ca_file.as_ref().unwrap_or(&temporary));
        if let Some((path, pem)) = ca_file.zip(server.ca_pem()) {
            fs::write(path, pem).map_err(naming(path))?;
        }
        let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        let ready = json!({
            "url": server.url(),
            "origin": simulator.origin(),
            "ca": ca_file.map(|path| path.to_string_lossy()),
            "tenant": TENANT,
            "subscription": SUBSCRIPTION,
            "group": GROUP,
            "location": LOCATION,
            "scale_sets": scale_sets,
            "client_id": guid("client"),
            "tokens": {
                "contributor": simulator.token("contributor", Role::Contributor),
                "reader": simulator.token("reader", Role::Reader),
                "nothing": simulator.token("nothing", Role::Nothing),
            },
        });
        println!("{ready}");
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        if ca_file == Some(&temporary) {
            fs::remove_file(&temporary).map_err(naming(&temporary))?;
        }
        Ok(())
    }

    fn config(&self) -> io::Result<Config> {
        if self.origins().any(|origin| origin.scheme().is_none() || origin.path() != "/") {
            return Err(io::Error::other("an origin must be a scheme and an authority, such as https://arm.test"));
        }
        let latency = |base| Latency { base, jitter: self.jitter };
        Ok(Config {
            seed: self.seed,
            origin: self.origin.as_ref().map(ToString::to_string),
            login_origin: self.login_origin.as_ref().map(ToString::to_string),
            page_size: self.page_size,
            scale_set_page_size: self.scale_set_page_size,
            empty_pages: self.empty_pages,
            member_latency: latency(self.member_latency),
            page_latency: latency(self.page_latency),
            write_latency: latency(self.write_latency),
            operation_duration: self.operation_duration,
            poll_retry_after: self.poll_retry_after,
            network_operation_duration: self.network_operation_duration,
            operation_spread: self.operation_spread,
            largest_immediate_batch: self.largest_immediate_batch.unwrap_or(usize::MAX),
            quota: self.quota,
            lump_phase: (!self.steady_refill).then_some(self.lump_phase),
            charge_later_pages: !self.free_later_pages,
            pool_members: true,
            strict_scale_set_network: true,
            gzip: self.gzip,
            reuse_instance_ids: self.reuse_instance_ids,
            sku_list_bytes: self.sku_list_size.as_u64() as usize,
            ..Config::default()
        })
    }

    fn origins(&self) -> impl Iterator<Item = &http::Uri> {
        self.origin.iter().chain(&self.login_origin)
    }

    fn tls_settings(&self) -> io::Result<Option<Tls>> {
        let read = |path: &Path| fs::read(path).map_err(naming(path));
        match self.tls_cert.as_ref().zip(self.tls_key.as_ref()) {
            Some((chain, key)) => Tls::from_pem(&read(chain)?, &read(key)?).map(Some),
            None if self.tls => {
                let hosts = self.origins().filter_map(|origin| origin.host()).map(str::to_owned);
                let names: Vec<_> =
                    self.tls_name.iter().cloned().chain(hosts).chain([self.listen.ip().to_string()]).collect();
                Tls::generate(&names).map(Some)
            }
            None => Ok(None),
        }
    }

    /// Returns the names of the scale sets.
    fn populate(&self, simulator: &Simulator) -> io::Result<Vec<String>> {
        let needed = self.nodes.div_ceil(MAX_CAPACITY);
        let sets = self.scale_sets.unwrap_or(needed);
        if sets < needed {
            return Err(io::Error::other(format!(
                "{} nodes need at least {needed} scale sets of {MAX_CAPACITY}",
                self.nodes
            )));
        }
        let group = simulator.group();
        group.add_cluster_network();
        let names: Vec<String> = (0..sets).map(|index| format!("pool{index}")).collect();
        for (index, name) in (0..).zip(&names) {
            let capacity = self.nodes / sets + u64::from(index < self.nodes % sets);
            group.add_scale_set(ScaleSet {
                flexible: self.flexible,
                public_ips: self.node_public_ips,
                ..ScaleSet::uniform(name, capacity)
            });
        }
        for index in 0..self.public_ips {
            group.add_public_ip(&format!("ip{index}"));
        }
        for index in 0..self.vms {
            group.add_vm(&format!("vm{index}"), None);
        }
        for index in 0..self.disks {
            group.add_disk(&format!("disk{index}"));
        }
        Ok(names)
    }
}

fn naming(path: &Path) -> impl FnOnce(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("{}: {error}", path.display()))
}
