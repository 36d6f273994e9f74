//! Compares what the twin answered from its cache with what ARM told the caller.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
};

use parking_lot::Mutex;
use prometheus::IntCounterVec;
use serde::{Deserialize, Serialize};
use strum::{IntoStaticStr, VariantArray};
use tokio::time::Instant;

use super::{Exchange, archive::Archive, stand_in::principal_of};
use crate::{
    arm::difference::{self, Fields},
    message::{Outcome, Reply, body},
    metrics::{Metrics, type_label},
    task::offload,
    usage::push_within,
};

const MAX_DIFFERENCES: usize = 100;
const MAX_FIELDS: usize = 200;
const LONGEST_RESOURCE: usize = 512;

pub(super) struct Findings {
    counters: IntCounterVec,
    pub(super) notes: Mutex<Notes>,
}

#[derive(Default)]
pub(super) struct Notes {
    pub(super) reads: Reads,
    /// Calls for which the tape had no room.
    pub(super) unplayed: u64,
    pub(super) latest: VecDeque<Difference>,
    pub(super) fields: BTreeMap<(&'static str, String), FieldDifference>,
}

#[derive(Clone, Copy, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
enum Verdict {
    Miss,
    Same,
    Different,
    Unchecked,
}

/// The cacheable reads, by what the cache would have had.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Reads {
    pub(crate) miss: u64,
    pub(crate) same: u64,
    pub(crate) different: u64,
    pub(crate) unchecked: u64,
}

/// One answer that would have differed.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Difference {
    pub(crate) resource: String,
    pub(crate) program: String,
    pub(crate) fields: Fields,
    pub(crate) age_seconds: f64,
}

/// All the answers that would have differed in one field.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct FieldDifference {
    #[serde(rename = "type")]
    pub(crate) type_name: String,
    pub(crate) field: String,
    pub(crate) answers: u64,
    pub(crate) oldest_seconds: f64,
}

impl Findings {
    pub(super) fn new(metrics: &Metrics) -> Self {
        let help = "Cacheable reads in shadow mode: a miss, or a hit that was the same as ARM's answer, different, or unchecked.";
        let counters = metrics.counters("shadow_reads_total", help, &["type", "result"]);
        for verdict in Verdict::VARIANTS {
            counters.with_label_values(&[type_label(None), verdict.into()]);
        }
        Self { counters, notes: Mutex::default() }
    }

    pub(super) fn note_unplayed(&self) {
        self.notes.lock().unplayed += 1;
    }

    /// `asked` is when the twin was.
    pub(super) async fn judge(&self, exchange: &Arc<Exchange>, asked: Instant, ours: Reply, archive: &Arc<Archive>) {
        let is_part = matches!(ours.outcome, Outcome::Member | Outcome::Listed);
        let has_waited = matches!(ours.outcome, Outcome::Coalesced | Outcome::Listed);
        let verdict = match &ours.served {
            _ if ours.outcome == Outcome::Miss => Verdict::Miss,
            None => return,
            Some(entry) => {
                let age = entry.age(asked).as_secs_f64();
                match differences(exchange.clone(), ours, archive.clone()).await {
                    None => Verdict::Unchecked,
                    // The stand-in may have made the list from this very answer.
                    Some(fields) if fields.is_empty() && is_part && !exchange.is_repeat => Verdict::Unchecked,
                    Some(fields) if fields.is_empty() => Verdict::Same,
                    // A fetch that left after the reader came hides nothing: the stand-in gave it a later version.
                    Some(_) if age == 0.0 && has_waited => Verdict::Unchecked,
                    Some(fields) => {
                        self.note_difference(exchange, fields, (age * 10.0).round() / 10.0);
                        Verdict::Different
                    }
                }
            }
        };
        self.counters.with_label_values(&[type_label(exchange.call.route.kind), verdict.into()]).inc();
        let reads = &mut self.notes.lock().reads;
        *match verdict {
            Verdict::Miss => &mut reads.miss,
            Verdict::Same => &mut reads.same,
            Verdict::Different => &mut reads.different,
            Verdict::Unchecked => &mut reads.unchecked,
        } += 1;
    }

    fn note_difference(&self, Exchange { call, payer, .. }: &Exchange, fields: Fields, age_seconds: f64) {
        let resource: String = call.route.path.as_str().chars().take(LONGEST_RESOURCE).collect();
        let (type_name, program) = (type_label(call.route.kind), payer.program.name());
        let names = Vec::from_iter(fields.iter().map(String::as_str)).join(", ");
        tracing::info!(resource, program, fields = names, age_seconds, "a hit would have differed from ARM's answer");
        let mut notes = self.notes.lock();
        for field in &fields {
            let key = (type_name, field.clone());
            if notes.fields.len() < MAX_FIELDS || notes.fields.contains_key(&key) {
                let new = FieldDifference {
                    type_name: type_name.into(),
                    field: field.clone(),
                    answers: 0,
                    oldest_seconds: 0.0,
                };
                let known = notes.fields.entry(key).or_insert(new);
                (known.answers, known.oldest_seconds) = (known.answers + 1, known.oldest_seconds.max(age_seconds));
            }
        }
        let difference = Difference { resource, program: program.into(), fields, age_seconds };
        push_within(&mut notes.latest, difference, MAX_DIFFERENCES);
    }
}

/// `None` if ARM gave nothing to compare with at that time.
async fn differences(exchange: Arc<Exchange>, ours: Reply, archive: Arc<Archive>) -> Option<Fields> {
    let real = exchange.answer.clone().filter(|real| exchange.refusals == 0 && !real.status.is_server_error())?;
    if real.status != ours.status() {
        return Some([format!("(status {})", real.status.as_u16())].into());
    }
    let ours = body::in_memory(ours.response.body())?;
    offload(ours.len(), move || {
        // An error's message names its request.
        if ours == real.body || !real.status.is_success() {
            return Some(Fields::new());
        } else if !exchange.call.route.is_list {
            return Some(difference::of_resources(&ours, &real.body));
        }
        let whole = |first| archive.whole_list(principal_of(&exchange), first, exchange.call.arrived);
        Some(difference::of_lists(&whole(ours)?, &whole(real.body)?))
    })
    .await
}
