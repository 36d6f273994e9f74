//! What the trial has found so far, and its verdict in one sentence.

use std::{cmp::Reverse, collections::BTreeMap};

use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::{
    Trial,
    findings::{Difference, FieldDifference, Reads},
};
use crate::usage::{
    Counts, grouped,
    summary::{Order, Summary},
};

/// A smaller share of the calls does not pay for another hop.
const LEAST_SAVING_PERCENT: u64 = 10;
/// Fewer say nothing of a workload.
const LEAST_CALLS: u64 = 20;
const MAX_CALLERS: usize = 20;

#[derive(Serialize, Deserialize)]
pub(crate) struct Report {
    pub(crate) seconds: u64,
    #[serde(flatten)]
    pub(crate) total: Projection,
    /// The calls of the last minute, which no other figure holds yet.
    pub(crate) pending_calls: u64,
    /// How long it takes until those are in.
    pub(crate) pending_seconds: u64,
    /// Calls that the trial had no room for. It projects no saving for them.
    pub(crate) unplayed_calls: u64,
    pub(crate) callers: Vec<Caller>,
    pub(crate) reads: Reads,
    pub(crate) differing_fields: Vec<FieldDifference>,
    pub(crate) latest_differences: Vec<Difference>,
    pub(crate) verdict: String,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Projection {
    pub(crate) arm_calls: u64,
    /// The real 429s among those.
    pub(crate) throttled: u64,
    pub(crate) projected_arm_calls: u64,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Caller {
    pub(crate) identity: String,
    pub(crate) program: String,
    #[serde(flatten)]
    pub(crate) projection: Projection,
}

impl Trial {
    pub(crate) fn report(&self) -> Report {
        let (pending_calls, end) = {
            let tape = self.tape.lock();
            (tape.calls, tape.end())
        };
        let usage = self.twin.usage.summary(usize::MAX, Order::SinceStart);
        let (mut total, callers) = (Projection::default(), callers(&usage));
        total.add(&usage.total.tally.since_start);
        let notes = self.findings.notes.lock();
        let mut differing_fields: Vec<_> = notes.fields.values().cloned().collect();
        differing_fields.sort_by_key(|field| Reverse(field.answers));
        Report {
            seconds: usage.seconds_since_start,
            verdict: verdict(total, callers.first(), notes.reads, pending_calls),
            total,
            pending_calls,
            pending_seconds: end.map_or(0, |end| end.saturating_duration_since(Instant::now()).as_secs() + 1),
            unplayed_calls: notes.unplayed,
            callers,
            reads: notes.reads,
            differing_fields,
            latest_differences: notes.latest.iter().rev().cloned().collect(),
        }
    }
}

impl Projection {
    /// The twin's requests are the real calls.
    fn add(&mut self, twin: &Counts) {
        self.arm_calls += twin.requests;
        self.throttled += twin.throttled;
        self.projected_arm_calls += twin.arm_calls;
    }

    pub(crate) fn saved(&self) -> u64 {
        self.arm_calls.saturating_sub(self.projected_arm_calls)
    }

    pub(crate) fn saved_percent(&self) -> u64 {
        self.saved() * 100 / self.arm_calls.max(1)
    }
}

/// Those who would save most come first.
fn callers(usage: &Summary) -> Vec<Caller> {
    let mut by_name = BTreeMap::<_, Projection>::new();
    for identity in &usage.identities {
        for it in &identity.uses {
            let names = (identity.names.label(), it.program.as_deref().unwrap_or("(others)"));
            by_name.entry(names).or_default().add(&it.spending.tally.since_start);
        }
    }
    let caller = |((identity, program), projection): ((&str, &str), _)| Caller {
        identity: identity.into(),
        program: program.into(),
        projection,
    };
    let mut callers: Vec<_> = by_name.into_iter().map(caller).collect();
    callers.sort_by_key(|caller| Reverse((caller.projection.saved(), caller.projection.arm_calls)));
    callers.truncate(MAX_CALLERS);
    callers
}

fn verdict(total: Projection, first: Option<&Caller>, reads: Reads, pending: u64) -> String {
    let (calls, throttled) = (grouped(total.arm_calls), grouped(total.throttled));
    let saving = format!("{} of {calls} calls to ARM ({}%)", grouped(total.saved()), total.saved_percent());
    if total.arm_calls < LEAST_CALLS {
        return match total.arm_calls + pending {
            0 => "No calls have come yet: point a client at the proxy with `armcache connect`.".into(),
            1..LEAST_CALLS => "It is too early to tell: let the clients do their usual work through the proxy.".into(),
            _ => "It is too early to tell: each call is judged a minute after it was made.".into(),
        };
    } else if total.saved_percent() < LEAST_SAVING_PERCENT {
        let tail = match total.throttled {
            0 => "and ARM throttled none".into(),
            _ => format!("so look in `armcache top` for the cause of the {throttled} that ARM throttled"),
        };
        return format!("It is not worth it for this traffic: armcache would have saved {saving}, {tail}.");
    }
    let whom = first.map(|it| format!(", the most for {} as {}", it.program, it.identity)).unwrap_or_default();
    // Retries of a 429 are saved by waiting, which makes no job faster.
    let cached = total.saved().saturating_sub(total.throttled) * 100 / (total.arm_calls - total.throttled).max(1);
    if cached < LEAST_SAVING_PERCENT && total.throttled > 0 {
        return format!(
            "Caching would help little: armcache would have saved {saving}{whom}, \
             but mainly by waiting for quota in place of {throttled} calls that ARM throttled."
        );
    }
    let refused =
        if total.throttled > 0 { format!("ARM throttled {throttled} of the {calls}, and ") } else { String::new() };
    let checked = grouped(reads.same + reads.different);
    let differed = match reads.different {
        0 => "no answer was seen to differ from ARM's".into(),
        count => {
            format!("{} of the {checked} cached answers that could be checked would have differed", grouped(count))
        }
    };
    format!("Switch it on: armcache would have saved {saving}{whom}; {refused}{differed}.")
}
