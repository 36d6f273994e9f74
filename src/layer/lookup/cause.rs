//! Why the store had no answer for a reader.

use std::time::Duration;

use http::StatusCode;

use super::Reader;
use crate::{
    message::{Entry, MissCause},
    store::Stored,
};

/// Of several causes, the one that would be left if the later ones were put right.
pub(super) fn of(reader: &Reader, stored: &Stored, ttl: Duration) -> MissCause {
    let Reader { call, directives, cap, .. } = reader;
    let capped = if *cap < directives.max_age { MissCause::ClientRule } else { MissCause::AskedFor };
    if cap.is_zero() {
        return capped;
    }
    let holds = |source: usize, entry: &Entry| match source {
        0 => matches!(entry.status, StatusCode::OK | StatusCode::NOT_FOUND),
        _ => entry.document.members.contains_key(&call.route.id),
    };
    let entries = stored.sources.iter().enumerate().filter_map(|(source, state)| Some((source, state.entry.as_ref()?)));
    let newest = entries.filter(|(source, entry)| holds(*source, entry)).max_by_key(|(_, entry)| entry.start.sequence);
    let Some((source, entry)) = newest else { return MissCause::Cold };
    let age = entry.age(call.arrived);
    if age >= entry.life.min(ttl) {
        MissCause::Expired
    } else if age >= *cap {
        capped
    } else if stored.latest().is_some_and(|(latest, _)| latest == source) && !reader.is_proven() {
        MissCause::UnprovenToken
    } else {
        MissCause::Invalidated
    }
}
