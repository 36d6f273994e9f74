//! Whether a write would undo what a hit hid.

use std::collections::BTreeMap;

use serde_json::Value;

use super::hits::{Current, Hit, Hits};
use crate::{
    arm::{
        conflict::{Conflict, Write},
        fields::{Field, Fields},
    },
    store::records::{Event, Record},
};

pub(super) enum Verdict {
    /// No hit had to be compared.
    Unchecked,
    /// With the fields that the write changes and that were not outdated.
    Pass(Vec<String>),
    Refuse {
        field: String,
        /// What this refusal uses up.
        draws: Vec<u64>,
    },
}

/// A field that stands for the resource as a whole.
const EXISTENCE: &str = "its existence";

/// A write that reverts a field may be meant to, so each hit draws only one 412 for that. One that
/// overwrites it is refused until its program has been given the new value.
pub(super) fn judge(hits: &Hits, currents: &[Current], write: &Write) -> Verdict {
    let fields_of = |resource: &Value| Fields::of(hits.target.kind, resource);
    let (mut changes, mut all_outdated, mut refused, mut draws) =
        (None::<Vec<Field>>, Vec::new(), None, BTreeMap::new());
    let mut charge = |hit: &Hit, field: String, is_reverted: bool, is_unknown: bool| {
        // Another refusal must leave the draw for the worker that holds the hit.
        let draw = hits.draw(hit, &field).filter(|_| is_reverted);
        if is_unknown || draw.is_some() {
            refused.get_or_insert_with(|| field.clone());
        }
        // Of the hits that lacked a change, the write was made from only one.
        draw.map(|draw| *draws.entry(field).or_insert(draw))
    };
    for (hit, given) in hits.unsettled().filter_map(|hit| hits.with_target(hit)) {
        let Some(current) = currents.iter().find(|current| current.speaks_for(hit)) else { continue };
        let Some(current) = current.of(&hits.target) else {
            // A PUT would bring it back. ARM itself refuses a PATCH.
            charge(hit, EXISTENCE.into(), write.is_put() && !hits.was_going(&given), false);
            changes.get_or_insert_default();
            continue;
        };
        // A body with ARM's current etag was made from a later read.
        let is_from_later_read =
            write.text("etag").is_some_and(|etag| current["etag"] == etag && given["etag"] != etag);
        let (given, current) = (fields_of(&given), fields_of(&current));
        changes.get_or_insert_with(|| write.changes(&current));
        for field in hits.outdated(hit, &hits.target, &given, &current) {
            if let Some(conflict) = write.conflict(&field, &given, &current).filter(|_| !is_from_later_read) {
                let is_unknown = conflict == Conflict::Overwrites && !was_given_since(hits, hit, &field, &current);
                charge(hit, field.to_string(), conflict == Conflict::Reverts, is_unknown);
            }
            all_outdated.push(field.to_string());
        }
    }
    let was_current = |field: &Field| !all_outdated.iter().any(|outdated| field.is_within(outdated));
    match (refused, changes) {
        (Some(field), _) => Verdict::Refuse { field, draws: draws.into_values().collect() },
        (None, Some(fields)) => {
            Verdict::Pass(fields.into_iter().filter(was_current).map(|field| field.to_string()).collect())
        }
        (None, None) => Verdict::Unchecked,
    }
}

/// Whether the program has learned of a hidden change since the hit.
fn was_given_since(hits: &Hits, hit: &Hit, field: &Field, current: &Fields) -> bool {
    let is_fresh_read = |record: &Record| {
        matches!(*record.event, Event::Read { url, is_whole } if is_whole || url == hit.url())
            && record.fetched > hit.record.at
    };
    let shows_it = |(other, given): (&Hit, Value)| {
        other.record.at > hit.record.at
            && (other.record.fetched > hit.record.at
                || Fields::of(hits.target.kind, &given).get(field) == current.get(field))
    };
    hits.reads_of_target().any(is_fresh_read) || hits.of_target().any(shows_it)
}
