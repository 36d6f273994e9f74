//! The command line.

mod admin;
mod connect;
mod doctor;
mod inventory;
mod remote;
mod report;
mod serve;
mod settings;
mod terminal;
mod top;

use std::{
    io::{self, Write},
    process::ExitCode,
};

use clap::Parser;
use tokio::runtime;
use tower::BoxError;

use self::settings::Settings;
use crate::{Config, Server, arm::client_rules::CLIENT_RULES};

/// For large bodies and DNS. Each holds about a megabyte.
const BLOCKING_THREADS: usize = 8;

/// A caching proxy for Azure Resource Manager.
#[derive(Parser)]
#[command(name = "armcache", version)]
enum Command {
    /// Run the proxy
    Serve(Settings),
    /// Check the settings, and print what is in effect
    CheckConfig(Settings),
    /// Print the settings that point a client at the proxy
    Connect(connect::Args),
    /// Check a running proxy as a client would
    Doctor(doctor::Args),
    /// Show who spends the quota, and on what
    Top(top::Args),
    /// Show what a proxy in shadow mode would have saved
    Report(report::Args),
    /// List the node groups of a resource group
    Groups(inventory::GroupsArgs),
    /// Show the VM behind a node
    Node(inventory::NodeArgs),
}

/// Runs the command in the process's arguments.
pub fn main() -> ExitCode {
    match run(Command::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        // The reader of our output has all that it wants, as `head` does.
        Err(error)
            if error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) =>
        {
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("armcache: {error}");
            ExitCode::FAILURE
        }
    }
}

fn run(command: Command) -> Result<(), BoxError> {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    // On one core, work stealing is all cost.
    let mut builder =
        if cores == 1 { runtime::Builder::new_current_thread() } else { runtime::Builder::new_multi_thread() };
    let runtime = builder.max_blocking_threads(BLOCKING_THREADS).enable_all().build()?;
    let result = runtime.block_on(async {
        match command {
            Command::Serve(settings) => serve::run(&settings.load()?).await,
            Command::CheckConfig(settings) => check_config(&settings),
            Command::Connect(args) => connect::run(&args),
            Command::Doctor(args) => doctor::run(&args).await,
            Command::Top(args) => top::run(&args).await,
            Command::Report(args) => report::run(&args).await,
            Command::Groups(args) => inventory::groups(&args).await,
            Command::Node(args) => inventory::node(&args).await,
        }
    });
    // A DNS lookup that hangs must not keep the process alive.
    runtime.shutdown_background();
    result
}

fn check_config(settings: &Settings) -> Result<(), BoxError> {
    let mut config = settings.load()?;
    if let Some(warning) = Server::check(&config)? {
        eprintln!("armcache: warning: {warning}");
    }
    config.upstream = Some(config.upstream_origin());
    config.state_dir = config.state_folder().ok();
    Ok(io::stdout().write_all((toml::to_string(&config)? + &client_rules(&config)).as_bytes())?)
}

/// The built-in rules as comments, so that the output is still a config file.
fn client_rules(config: &Config) -> String {
    let mut text =
        "\n# What each client may be given. `client_rules = false` in [[rules]] turns a rule off.\n".to_owned();
    for (rule, &client) in CLIENT_RULES.iter().flat_map(|rule| std::iter::repeat(rule).zip(rule.clients)) {
        let offs = config
            .rules
            .iter()
            .filter(|own| own.client_rules == Some(false) && own.client.is_none_or(|own| own == client));
        let state = match offs.map(|own| own.principal.is_none()).max() {
            Some(true) => " (off)",
            Some(false) => " (off for some principals)",
            None => "",
        };
        text += &format!("# {}{state}: {rule}\n", <&str>::from(client));
    }
    text
}
