//! Who spends ARM's quota, and on what: a bounded table by identity, program, subscription and type.

mod counts;
mod program;
mod row;
pub(crate) mod summary;

use std::{
    collections::VecDeque,
    sync::{Arc, Weak},
    time::Duration,
};

use ahash::AHashMap;
use parking_lot::{Mutex, RwLock};
use tokio::time::{Instant, sleep};

use self::row::{Key, SLOTS};
pub(crate) use self::{
    counts::{Counts, grouped},
    program::Program,
    row::Row,
};
use crate::{
    arm::route::Route,
    message::{Call, Token},
};

const MAX_ROWS: usize = 1024;
/// The time between two samples of the history.
pub(crate) const TICK: Duration = Duration::from_secs(5);
/// With [`SLOTS`], "recent" is the last five minutes.
const TICKS_PER_SLOT: usize = 6;
/// An hour.
const MAX_SAMPLES: usize = 721;

pub(crate) struct Usage {
    rows: RwLock<AHashMap<Key, Mutex<Row>>>,
    started: Instant,
    history: Mutex<History>,
}

struct History {
    /// The totals at each tick.
    samples: VecDeque<Counts>,
    /// When each of the rows' slots began, the newest last.
    slots: VecDeque<Instant>,
}

/// Whom a call is billed to, kept until its answer has come.
#[derive(Clone)]
pub(crate) struct Payer {
    pub(crate) token: Option<Arc<Token>>,
    pub(crate) program: Program,
    pub(crate) route: Arc<Route>,
}

impl Payer {
    pub(crate) fn of(call: &Call) -> Self {
        Self { token: call.token.clone(), program: Program::of(call), route: billed_route(call).clone() }
    }
}

fn billed_route(call: &Call) -> &Arc<Route> {
    call.cause.as_ref().unwrap_or(&call.route)
}

impl Usage {
    pub(crate) fn start() -> Arc<Self> {
        let started = Instant::now();
        let history = History { samples: [Counts::default()].into(), slots: [started].into() };
        let usage = Arc::new(Self { rows: RwLock::default(), started, history: history.into() });
        tokio::spawn(tick(Arc::downgrade(&usage)));
        usage
    }

    /// On the way of a hit, so it clones and allocates nothing once the row is there.
    pub(crate) fn count_request(&self, call: &Call) {
        self.with_row(call.token.as_deref(), Program::of(call), billed_route(call), |row| row.add(Counts::REQUEST));
    }

    pub(crate) fn add(&self, payer: &Payer, counts: Counts) {
        self.update(payer, |row| row.add(counts));
    }

    pub(crate) fn update<T>(&self, payer: &Payer, change: impl FnOnce(&mut Row) -> T) -> T {
        self.with_row(payer.token.as_deref(), payer.program, &payer.route, change)
    }

    fn with_row<T>(
        &self,
        token: Option<&Token>,
        program: Program,
        route: &Route,
        change: impl FnOnce(&mut Row) -> T,
    ) -> T {
        // Anyone can make up the claims and the rest, so they are believed only behind a token that ARM let in.
        let bearer = token.map(|token| &token.bearer).filter(|bearer| bearer.was_accepted());
        let key = bearer.map_or(Key::Unaccepted, |bearer| Key::of(bearer, program, route));
        if let Some(row) = self.rows.read().get(&key) {
            return change(&mut row.lock());
        }
        let new = bearer.map_or_else(Row::default, |bearer| Row::new(bearer, program, route));
        let mut rows = self.rows.write();
        if rows.len() >= MAX_ROWS {
            fold_lightest(&mut rows);
        }
        change(rows.entry(key).or_insert(new.into()).get_mut())
    }

    pub(crate) fn total(&self) -> Counts {
        self.rows.read().values().map(|row| row.lock().tally.since_start).sum()
    }

    /// The totals at each [`TICK`] of the last hour.
    pub(crate) fn history(&self) -> Vec<Counts> {
        self.history.lock().samples.iter().copied().collect()
    }
}

/// Makes room by adding the lighter half of the rows to wider ones. No count is lost, and heavy users keep their names.
fn fold_lightest(rows: &mut AHashMap<Key, Mutex<Row>>) {
    let mut ranked: Vec<_> = rows.iter_mut().map(|(key, row)| (row.get_mut().tally.rank(), *key)).collect();
    let (lightest, ..) = ranked.select_nth_unstable_by_key(MAX_ROWS / 2, |(rank, _)| *rank);
    // The widest first, or an identity's rest would be folded with all that has just been added to it.
    lightest.sort_unstable_by_key(|(_, key)| matches!(key, Key::Use { .. }));
    for (_, key) in lightest {
        let Some((wider, row)) = key.wider().and_then(|wider| Some((wider, rows.remove(key)?.into_inner()))) else {
            continue;
        };
        rows.entry(wider).or_insert_with(|| row.rest(wider).into()).get_mut().absorb(&row);
    }
}

async fn tick(usage: Weak<Usage>) {
    for count in 1.. {
        sleep(TICK).await;
        let Some(usage) = usage.upgrade() else { return };
        let total = usage.total();
        let mut history = usage.history.lock();
        push_within(&mut history.samples, total, MAX_SAMPLES);
        if count % TICKS_PER_SLOT == 0 {
            push_within(&mut history.slots, Instant::now(), SLOTS);
            usage.rows.read().values().for_each(|row| row.lock().begin_slot());
        }
    }
}

/// Drops the oldest item to make room.
pub(crate) fn push_within<T>(items: &mut VecDeque<T>, item: T, most: usize) {
    if items.len() >= most {
        items.pop_front();
    }
    items.push_back(item);
}
