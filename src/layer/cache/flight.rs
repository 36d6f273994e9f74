//! One fetch for many readers. For each key one flight runs, and one may queue behind it.

use std::{collections::hash_map, sync::Arc, time::Duration};

use ahash::AHashMap;
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, SetOnce},
    time::{Instant, timeout_at},
};

use super::{
    Cache, Reader,
    fill::Landing,
    lifetimes::UNSETTLED,
    promotion::{Fare, Passenger},
};
use crate::{
    arm::{claims::Principal, route::Route},
    budget::Reservation,
    call::Fill,
    eventual::Eventual,
    failure::Failure,
    layer::Stack,
    store::{Key, Lease, Look, Start, Store, Ticket, Version},
};

pub(super) struct Flights {
    lanes: Mutex<AHashMap<Key, Lane>>,
    max_lanes: usize,
}

struct Lane {
    running: Arc<Flight>,
    queued: Option<Arc<Flight>>,
}

pub(super) struct Flight {
    pub(super) principal: Principal,
    pub(super) route: Arc<Route>,
    /// With its jitter, drawn once.
    ttl: Duration,
    store: Arc<dyn Store>,
    /// `None` until the request leaves; until then any reader may join.
    pub(super) start: Mutex<Option<Start>>,
    pub(super) fare: Mutex<Fare>,
    memory: Mutex<Reservation>,
    max_bytes: usize,
    turned_page: Notify,
    landing: SetOnce<Landing>,
}

/// What a reader needs of a flight that has already left.
#[derive(Clone, Copy)]
pub(super) struct Needs {
    pub(super) version: Version,
    pub(super) floor: Ticket,
    pub(super) arrived: Instant,
    pub(super) max_age: Duration,
}

impl Flight {
    /// How long the answer may live, as far as can be told before it is there.
    pub(super) fn life(&self, start: &Start) -> Duration {
        if start.follows_write { self.ttl.min(UNSETTLED) } else { self.ttl }
    }

    fn meets(&self, needs: &Needs) -> bool {
        self.start.lock().is_none_or(|start| {
            let age = needs.arrived.saturating_duration_since(start.sent);
            start.version == needs.version && start.ticket > needs.floor && age < needs.max_age.min(self.life(&start))
        })
    }

    fn is_overdue(&self) -> bool {
        self.start.lock().is_some_and(|start| start.sent.elapsed() >= self.life(&start))
    }

    /// `None` if the flight is still under way at `deadline`.
    pub(super) async fn landing(&self, deadline: Instant) -> Option<Landing> {
        timeout_at(deadline, self.landing.wait()).await.ok().cloned()
    }
}

impl Fill for Flight {
    fn depart(self: Arc<Self>) -> Eventual<()> {
        self.memory.lock().release();
        self.store.begin(self.principal, &self.route).then(&self, |flight, start| {
            *flight.start.lock() = Some(start);
            Eventual::Now(())
        })
    }

    fn reserve(&self, bytes: usize) -> bool {
        let mut memory = self.memory.lock();
        let total = memory.held().saturating_add(bytes);
        total <= self.max_bytes && memory.grow_to(total)
    }

    fn turn_back(&self) {
        *self.start.lock() = None;
    }

    fn turn_page(&self) -> bool {
        let may_turn = self.fare.lock().turn_page();
        if may_turn {
            self.turned_page.notify_one();
        }
        may_turn
    }
}

impl Flights {
    pub(super) fn new(max_lanes: usize) -> Self {
        Self { lanes: Mutex::default(), max_lanes }
    }

    pub(super) fn joinable(&self, lane: Key, needs: &Needs) -> Option<Arc<Flight>> {
        self.lanes.lock().get(&lane)?.joinable(needs)
    }

    /// Whether the running flight has outlived its own answer.
    pub(super) fn is_overdue(&self, lane: Key) -> bool {
        self.lanes.lock().get(&lane).is_some_and(|lane| lane.running.is_overdue())
    }
}

impl Lane {
    fn joinable(&self, needs: &Needs) -> Option<Arc<Flight>> {
        if self.running.meets(needs) { Some(self.running.clone()) } else { self.queued.clone() }
    }
}

impl Cache {
    /// Joins or starts the flight for a reader's own URL. True if the reader started it.
    pub(super) async fn fetch_shared(self: &Arc<Self>, reader: &Reader, look: &Look, next: &Stack) -> (Landing, bool) {
        let needs = self.needs(reader, look, 0);
        match self.board(reader, &needs, Passenger::Reader, look.follows_write, next) {
            Ok((flight, is_leader)) => {
                let landing = flight.landing(reader.call.arrived + self.read_timeout).await;
                (landing.unwrap_or(Landing::Failed(Failure::Timeout)), is_leader)
            }
            Err(failure) => (Landing::Failed(failure), false),
        }
    }

    /// Starts the fetch of a list that is neither fresh nor under way, if `pay` gives a passenger for it.
    pub(super) async fn prefetch(
        self: &Arc<Self>,
        list: &Reader,
        pay: impl FnOnce() -> Option<Passenger>,
        next: &Stack,
    ) {
        let look = self.store.look(list.principal, &list.call.route).await;
        let needs = self.needs(list, &look, 0);
        if self.find(list, &look).is_none()
            && self.flights.joinable(list.key(), &needs).is_none()
            && let Some(passenger) = pay()
        {
            // If there is no room for it, its readers fetch for themselves.
            let _ = self.board(list, &needs, passenger, false, next);
        }
    }

    pub(super) fn needs(&self, reader: &Reader, look: &Look, source: usize) -> Needs {
        Needs {
            version: look.sources[source].version,
            floor: look.floor(),
            arrived: reader.call.arrived,
            max_age: self.max_age(reader),
        }
    }

    pub(super) fn new_flight(&self, reader: &Reader) -> Arc<Flight> {
        self.flight_for(reader, Passenger::Reader)
    }

    fn flight_for(&self, reader: &Reader, passenger: Passenger) -> Arc<Flight> {
        let route = &reader.call.route;
        // Lists that leave together must expire together, to be missed together again.
        let leaves_alone =
            matches!(passenger, Passenger::Reader) && !(route.is_list && self.working_sets.is_hot_and_paged(reader));
        let ttl = if leaves_alone { self.lifetimes.jittered_ttl(route) } else { self.lifetimes.ttl(route) };
        Arc::new(Flight {
            principal: reader.principal,
            route: reader.call.route.clone(),
            ttl,
            store: self.store.clone(),
            start: Mutex::new(None),
            fare: Mutex::default(),
            memory: Mutex::new(self.filler.memory.reservation()),
            max_bytes: self.filler.max_entry_bytes,
            turned_page: Notify::new(),
            landing: SetOnce::new(),
        })
    }

    pub(super) fn board(
        self: &Arc<Self>,
        reader: &Reader,
        needs: &Needs,
        passenger: Passenger,
        is_urgent: bool,
        next: &Stack,
    ) -> Result<(Arc<Flight>, bool), Failure> {
        let mut lanes = self.flights.lanes.lock();
        // An unproven token shares only with itself. Its first page proves it, while the others are yet to come.
        let own = reader.call.token.as_ref().map(|token| Key(Principal(token.id), reader.key().1));
        let is_joinable = |own: &Key| lanes.get(own).is_some_and(|lane| lane.joinable(needs).is_some());
        let key = own.filter(|own| !reader.is_proven || is_joinable(own)).unwrap_or(reader.key());
        let is_full = lanes.len() >= self.flights.max_lanes;
        let (flight, ahead) = match lanes.entry(key) {
            hash_map::Entry::Occupied(lane) => match lane.get().joinable(needs) {
                Some(flight) => {
                    flight.fare.lock().admit(passenger);
                    return Ok((flight, false));
                }
                None => {
                    let lane = lane.into_mut();
                    (lane.queued.insert(self.flight_for(reader, passenger)).clone(), Some(lane.running.clone()))
                }
            },
            hash_map::Entry::Vacant(_) if is_full => return Err(Failure::Overloaded("fetches under way")),
            hash_map::Entry::Vacant(lane) => {
                (lane.insert(Lane { running: self.flight_for(reader, passenger), queued: None }).running.clone(), None)
            }
        };
        flight.fare.lock().admit(passenger);
        drop(lanes);
        let pilot = Pilot { cache: self.clone(), key, flight: flight.clone(), landing: None };
        let mut leader = reader.clone();
        leader.call.is_urgent |= is_urgent;
        // Detached, so that a leader who hangs up takes nothing from the others.
        tokio::spawn(pilot.fly(ahead, leader, needs.floor, next.clone()));
        Ok((flight, true))
    }
}

/// Runs a flight. However that ends, dropping the pilot frees the lane and wakes the readers.
struct Pilot {
    cache: Arc<Cache>,
    key: Key,
    flight: Arc<Flight>,
    landing: Option<Landing>,
}

impl Pilot {
    async fn fly(mut self, ahead: Option<Arc<Flight>>, mut leader: Reader, floor: Ticket, next: Stack) {
        if let Some(ahead) = ahead {
            ahead.landing.wait().await;
        }
        // The flight serves later readers too, so its deadlines are its own.
        leader.call.arrived = Instant::now();
        // An unproven token needs ARM's own word, so only a list can be cheaper to wait for than to fetch.
        let lease = match leader.is_proven || leader.call.route.is_list {
            true => Some(self.cache.store.lease(self.key, leader.principal, &leader.call.route, floor).await),
            false => None,
        };
        let landing = match &lease {
            Some(Lease::Elsewhere) => Landing::Elsewhere,
            _ if leader.call.route.is_list => Box::pin(self.fill_with_companions(leader, &next)).await,
            _ => self.cache.fill(self.flight.clone(), leader.call, &next).await,
        };
        // Here, since the members that waited may all have hung up.
        self.cache.promotion.note_landing(self.key, *self.flight.fare.lock(), &landing);
        self.landing = Some(landing);
    }

    async fn fill_with_companions(&self, leader: Reader, next: &Stack) -> Landing {
        let mut fill = std::pin::pin!(self.cache.fill(self.flight.clone(), leader.call.clone(), next));
        tokio::select! {
            landing = &mut fill => return landing,
            () = self.flight.turned_page.notified() => {}
        }
        let is_promoted = self.flight.fare.lock().has_member();
        self.cache.fetch_companions(&leader, is_promoted, next);
        fill.await
    }
}

impl Drop for Pilot {
    fn drop(&mut self) {
        if let hash_map::Entry::Occupied(mut lane) = self.cache.flights.lanes.lock().entry(self.key) {
            match lane.get_mut().queued.take() {
                Some(queued) => lane.get_mut().running = queued,
                None => drop(lane.remove()),
            }
        }
        self.flight.memory.lock().release();
        let aborted = || Landing::Failed(Failure::Upstream("the fetch was aborted".into()));
        let _ = self.flight.landing.set(self.landing.take().unwrap_or_else(aborted));
    }
}
