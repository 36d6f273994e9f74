//! `armcache report`: what a proxy in shadow mode would have saved.

use std::{
    io::{self, Write},
    time::Duration,
};

use serde_json::json;
use tower::BoxError;

use super::{
    admin::Admin,
    terminal::{self, Format, printable},
};
use crate::{
    trial::report::{Projection, Report},
    usage::grouped,
};

const MAX_FIELDS: usize = 15;
const LONGEST_WAIT: Duration = Duration::from_secs(65);

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    admin: Admin,
    /// Leave out the last minute's calls, even if they are most of the trial
    #[arg(long)]
    no_wait: bool,
}

pub(super) async fn run(args: &Args) -> Result<(), BoxError> {
    let mut report: Report = args.admin.get("/report").await?;
    if !args.no_wait && report.pending_calls > report.total.arm_calls {
        let wait = Duration::from_secs(report.pending_seconds + 1).min(LONGEST_WAIT);
        eprintln!("armcache: waiting {} s, since each call is judged a minute after it was made", wait.as_secs());
        tokio::time::sleep(wait).await;
        report = args.admin.get("/report").await?;
    }
    let text = match args.admin.output {
        Format::Json => terminal::json(&json!(report)),
        Format::Table => text(&report),
    };
    Ok(writeln!(io::stdout(), "{text}")?)
}

fn text(report: &Report) -> String {
    let mut parts = Vec::new();
    if report.total.arm_calls > 0 {
        let row = |identity: &str, program: &str, it: &Projection| {
            let [calls, throttled, projected] = [it.arm_calls, it.throttled, it.projected_arm_calls].map(grouped);
            [identity.into(), program.into(), calls, throttled, projected, format!("{}%", it.saved_percent())]
        };
        let headings = ["IDENTITY", "PROGRAM", "ARM CALLS", "429s", "PROJECTED", "SAVED"].map(String::from);
        let callers = report.callers.iter().map(|it| row(&it.identity, &it.program, &it.projection));
        parts.push(terminal::table([headings].into_iter().chain(callers).chain([row("(all)", "", &report.total)]), 4));
        let reads = report.reads;
        let [same, different, unchecked] = [reads.same, reads.different, reads.unchecked].map(grouped);
        parts.push(format!(
            "Answers from the cache: {same} the same as ARM's, {different} different, {unchecked} unchecked."
        ));
    }
    if !report.differing_fields.is_empty() {
        let headings = ["TYPE", "FIELD THAT DIFFERED", "ANSWERS", "OLDEST"].map(String::from);
        let fields = report.differing_fields.iter().take(MAX_FIELDS);
        let rows = fields.map(|it| {
            [it.type_name.clone(), it.field.clone(), grouped(it.answers), format!("{} s", it.oldest_seconds)]
        });
        parts.push(terminal::table([headings].into_iter().chain(rows), 2));
    }
    let notes = [
        ("Calls of the last minute, which are yet to be judged", report.pending_calls),
        ("Calls taken to save nothing, since cache.max_size left no room to judge them", report.unplayed_calls),
    ];
    parts.extend(
        notes.iter().filter(|(_, count)| *count > 0).map(|(note, count)| format!("{note}: {}.", grouped(*count))),
    );
    parts.push(printable(&report.verdict));
    parts.join("\n\n")
}
