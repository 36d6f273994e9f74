//! The table of usage as `/usage` gives it: identities and their uses, the heaviest first.

use std::{cmp::Reverse, collections::BTreeMap};

use ahash::AHashMap;
use serde::{Deserialize, Serialize};

pub(crate) use super::counts::Tally;
use super::{
    Usage,
    row::{Key, Row},
};
use crate::message::IdentityNames;

#[derive(Serialize, Deserialize)]
pub(crate) struct Summary {
    pub(crate) seconds_since_start: u64,
    /// How far back `recent` reaches.
    pub(crate) recent_seconds: u64,
    pub(crate) total: Spending,
    /// The part of the total that came with no token that ARM accepted.
    pub(crate) unaccepted: Tally,
    pub(crate) identities: Vec<Identity>,
    pub(crate) identities_left_out: usize,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Identity {
    #[serde(flatten)]
    pub(crate) names: IdentityNames,
    #[serde(flatten)]
    pub(crate) spending: Spending,
    pub(crate) uses: Vec<Use>,
}

/// One with no names is the sum of those that are not listed.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Use {
    pub(crate) program: Option<String>,
    pub(crate) subscription: Option<String>,
    #[serde(rename = "type")]
    pub(crate) type_name: Option<String>,
    #[serde(flatten)]
    pub(crate) spending: Spending,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Spending {
    #[serde(flatten)]
    pub(crate) tally: Tally,
    /// By policy, the lowest of the levels that ARM gave last.
    pub(crate) quota: BTreeMap<String, QuotaLeft>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct QuotaLeft {
    pub(crate) left: u32,
    pub(crate) most_seen: u32,
}

/// The span of time whose calls to ARM decide who comes first.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Order {
    #[default]
    Recent,
    SinceStart,
}

impl Order {
    fn rank(self, tally: &Tally) -> Reverse<[u64; 4]> {
        let [calls, requests, all_calls, all_requests] = tally.rank();
        Reverse(match self {
            Self::Recent => [calls, requests, all_calls, all_requests],
            Self::SinceStart => [all_calls, all_requests, calls, requests],
        })
    }
}

impl Usage {
    /// Lists at most `limit` identities, and as many uses of each.
    pub(crate) fn summary(&self, limit: usize, order: Order) -> Summary {
        // Copied first, so that a new row waits for no sorting.
        let rows: Vec<_> = self.rows.read().iter().map(|(key, row)| (*key, row.lock().clone())).collect();
        let (mut total, mut unaccepted) = (Spending::default(), Tally::default());
        let mut by_identity = AHashMap::<_, Vec<_>>::new();
        for (key, row) in &rows {
            total.add(row);
            match *key {
                Key::Use { identity, .. } | Key::Rest(identity) => {
                    by_identity.entry(Some(identity)).or_default().push(row)
                }
                Key::Others => by_identity.entry(None).or_default().push(row),
                Key::Unaccepted => unaccepted = row.tally,
            }
        }
        let mut identities: Vec<_> = by_identity.into_values().map(|rows| Identity::of(rows, limit, order)).collect();
        identities.sort_by_cached_key(|it| (order.rank(&it.spending.tally), it.names.label().to_owned()));
        let identities_left_out = identities.len().saturating_sub(limit);
        identities.truncate(limit);
        Summary {
            seconds_since_start: self.started.elapsed().as_secs(),
            recent_seconds: self.history.lock().slots.front().map_or(0, |oldest| oldest.elapsed().as_secs()),
            total,
            unaccepted,
            identities,
            identities_left_out,
        }
    }
}

impl Identity {
    fn of(mut rows: Vec<&Row>, limit: usize, order: Order) -> Self {
        rows.sort_by_key(|row| (order.rank(&row.tally), &row.type_name, row.program.as_ref().map(|it| it.name())));
        let (mut spending, mut uses, mut rest) = (Spending::default(), Vec::new(), None::<Use>);
        for row in &rows {
            spending.add(row);
            match row.program {
                Some(program) if uses.len() < limit => {
                    let (subscription, type_name) = (row.subscription.clone(), row.type_name.clone());
                    let mut own =
                        Use { program: Some(program.name().into()), subscription, type_name, ..Use::default() };
                    own.spending.add(row);
                    uses.push(own);
                }
                _ => rest.get_or_insert_default().spending.add(row),
            }
        }
        uses.extend(rest);
        Self { names: rows.first().map(|row| (*row.identity).clone()).unwrap_or_default(), spending, uses }
    }
}

impl Spending {
    fn add(&mut self, row: &Row) {
        self.tally += row.tally;
        for (policy, level) in row.levels() {
            let known = self.quota.entry(policy.clone()).or_insert(QuotaLeft { left: u32::MAX, most_seen: 0 });
            *known = QuotaLeft { left: known.left.min(level.left), most_seen: known.most_seen.max(level.most) };
        }
    }
}
