//! `armcache top`: who spends the quota, and on what.

use std::{
    io::{self, IsTerminal, Write},
    time::Duration,
};

use serde_json::json;
use tower::BoxError;

use super::{
    admin::Admin,
    terminal::{self, Format},
};
use crate::usage::{
    Counts, grouped,
    summary::{Spending, Summary, Tally},
};

const REFRESH: Duration = Duration::from_secs(2);
const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";
const HEADINGS: [&str; 8] =
    ["IDENTITY, TYPE", "PROGRAM", "SUBSCRIPTION", "REQUESTS", "ARM CALLS", "429s", "WAITS", "QUOTA LEFT"];
const WIDEST_NAME: usize = 44;

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    admin: Admin,
    /// How many identities to show, and how many uses of each
    #[arg(long, short = 'n', value_name = "N", default_value_t = 5, value_parser = clap::value_parser!(u16).range(1..))]
    limit: u16,
    /// Count since the proxy's start, not the last five minutes
    #[arg(long)]
    since_start: bool,
    /// Print one table, even to a terminal
    #[arg(long)]
    once: bool,
}

pub(super) async fn run(args: &Args) -> Result<(), BoxError> {
    let target =
        format!("/usage?limit={}&order={}", args.limit, if args.since_start { "since_start" } else { "recent" });
    let summary: Summary = args.admin.get(&target).await?;
    if args.admin.output == Format::Json {
        return Ok(writeln!(io::stdout(), "{}", terminal::json(&json!(summary)))?);
    }
    let mut screen = args.screen(&summary);
    if args.once || !io::stdout().is_terminal() {
        return Ok(writeln!(io::stdout(), "{screen}")?);
    }
    loop {
        writeln!(io::stdout(), "{CLEAR_SCREEN}{screen}")?;
        tokio::time::sleep(REFRESH).await;
        // The proxy may only be restarting.
        screen = args.admin.get(&target).await.map_or_else(|error| error.to_string(), |summary| args.screen(&summary));
    }
}

impl Args {
    fn counts(&self, tally: &Tally) -> Counts {
        if self.since_start { tally.since_start } else { tally.recent }
    }

    fn screen(&self, summary: &Summary) -> String {
        let (span, total) = match self.since_start {
            true => (
                format!("Since start, {} s ago", grouped(summary.seconds_since_start)),
                summary.total.tally.since_start,
            ),
            false => (format!("In the last {} s", summary.recent_seconds), summary.total.tally.recent),
        };
        let [requests, calls, throttled] = [total.requests, total.arm_calls, total.throttled].map(grouped);
        let mut parts =
            vec![format!("{span}: {requests} requests, {calls} calls to ARM, {throttled} of them throttled.")];

        let mut rows = Vec::new();
        for identity in &summary.identities {
            rows.extend(self.row([&short(identity.names.label()), "", ""], &identity.spending));
            for it in &identity.uses {
                let name = format!("  {}", short(it.type_name.as_deref().unwrap_or("(all its other uses)")));
                let subscription: String = it.subscription.iter().flat_map(|id| id.chars()).take(8).collect();
                rows.extend(self.row([&name, it.program.as_deref().unwrap_or_default(), &subscription], &it.spending));
            }
        }
        if !rows.is_empty() {
            parts.push(terminal::table([HEADINGS.map(String::from)].into_iter().chain(rows), 5));
        }
        let notes = [
            ("Identities not shown", summary.identities_left_out as u64),
            ("Requests with no token that ARM accepted", self.counts(&summary.unaccepted).requests),
            ("429s from armcache itself", total.throttled_locally),
        ];
        parts.extend(
            notes.iter().filter(|(_, count)| *count > 0).map(|(note, count)| format!("{note}: {}.", grouped(*count))),
        );
        parts.join("\n\n")
    }

    /// `None` for one that was idle.
    fn row(&self, [name, program, subscription]: [&str; 3], spending: &Spending) -> Option<[String; 8]> {
        let counts = Some(self.counts(&spending.tally)).filter(|counts| counts.requests + counts.arm_calls > 0)?;
        let [requests, calls, throttled, waits] =
            [counts.requests, counts.arm_calls, counts.throttled, counts.waits].map(grouped);
        let left =
            spending.quota.values().map(|level| level.left).min().map_or("-".into(), |left| grouped(left.into()));
        Some([name.into(), program.into(), subscription.into(), requests, calls, throttled, waits, left])
    }
}

/// Keeps the end, which tells most of a type.
fn short(name: &str) -> String {
    match name.chars().count().saturating_sub(WIDEST_NAME) {
        0 => name.into(),
        excess => ['…'].into_iter().chain(name.chars().skip(excess + 1)).collect(),
    }
}
