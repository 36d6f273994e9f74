//! The exchanges that wait to be played, in the order of their time.
//!
//! A throttled client runs slower than it would through the cache, and its retries would outlast the entries that
//! would have answered them. So a read and its retries are one exchange, at the time of the first attempt.

use std::collections::{BTreeMap, VecDeque};

use ahash::AHashMap;
use tokio::time::Instant;

use super::{Exchange, LAG};
use crate::arm::digest::Digest;

/// When an exchange is due, and a serial number.
type Place = (Instant, u64);

#[derive(Default)]
pub(super) struct Tape {
    exchanges: BTreeMap<Place, Exchange>,
    /// The exchanges that have only been refused so far, by request.
    refused: AHashMap<Digest, VecDeque<Place>>,
    serial: u64,
    /// The calls to ARM that all of them made.
    pub(super) calls: u64,
}

impl Tape {
    pub(super) fn push(&mut self, mut exchange: Exchange) {
        (self.serial, self.calls) = (self.serial + 1, self.calls + exchange.attempts());
        // A write counts from when its caller knew of it, and so does the end of an operation.
        let time = if exchange.is_read() { exchange.call.arrived } else { exchange.ended };
        let (mut place, request) = ((time + LAG, self.serial), request_of(&exchange));
        if let Some((first, earlier)) = self.take_refused(request, |_, earlier| earlier.ended <= exchange.call.arrived)
        {
            exchange.refusals += earlier.refusals;
            place = if exchange.is_read() { first } else { place };
        }
        if exchange.is_refused {
            self.refused.entry(request).or_default().push_back(place);
        }
        self.exchanges.insert(place, exchange);
    }

    /// The next exchange if it is due, or else when it will be.
    pub(super) fn pop_due(&mut self) -> Result<Exchange, Option<Instant>> {
        let (&place, next) = self.exchanges.first_key_value().ok_or(None)?;
        if place.0 > Instant::now() {
            return Err(Some(place.0));
        }
        let taken = match next.is_refused {
            true => self.take_refused(request_of(next), |at, _| at == place),
            false => None,
        };
        let exchange = taken.map(|(_, exchange)| exchange).or_else(|| self.exchanges.remove(&place)).ok_or(None)?;
        self.calls -= exchange.attempts();
        Ok(exchange)
    }

    /// When all that is on the tape now will have been played.
    pub(super) fn end(&self) -> Option<Instant> {
        self.exchanges.last_key_value().map(|((due, _), _)| *due)
    }

    fn take_refused(&mut self, request: Digest, is_it: impl Fn(Place, &Exchange) -> bool) -> Option<(Place, Exchange)> {
        let places = self.refused.get_mut(&request)?;
        let position = places.iter().position(|place| self.exchanges.get(place).is_some_and(|it| is_it(*place, it)))?;
        let place = places.remove(position)?;
        if places.is_empty() {
            self.refused.remove(&request);
        }
        self.exchanges.remove_entry(&place)
    }
}

/// What a retry has in common with the attempt before it.
fn request_of(Exchange { call, payer, .. }: &Exchange) -> Digest {
    let principal = call.claimed_principal().map(|principal| principal.0.to_string()).unwrap_or_default();
    Digest::of(&[&principal, payer.program.name(), call.method.as_str(), call.target.as_str()])
}
