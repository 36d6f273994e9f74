//! A cap on something that callers hold, such as bytes or places, and each party's share of it.

use std::{net::IpAddr, sync::Arc};

use ahash::AHashMap;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::Token;
use crate::arm::digest::Digest;

#[derive(Clone)]
pub(crate) struct Budget(Arc<Mutex<Ledger>>);

struct Ledger {
    capacity: usize,
    used: usize,
    /// Only those who hold something.
    held: AHashMap<Holder, usize>,
    refusals: u64,
}

/// Whom something is held for: the groups that it belongs to, widest first.
///
/// Each may hold three quarters of what the others in the group above leave, so some is always left for a newcomer.
#[derive(Clone, Copy, Default)]
pub(crate) struct Party([Option<Holder>; 3]);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Holder {
    Identity(Digest),
    /// All callers that ARM has not vouched for, who can claim to be anyone.
    Strangers,
    Address(Option<IpAddr>),
    Token(Option<IpAddr>, Option<Digest>),
}

/// Gives its amount back when dropped.
pub(crate) struct Reservation {
    budget: Budget,
    party: Party,
    held: usize,
}

impl Party {
    pub(crate) fn of(token: Option<&Token>, address: Option<IpAddr>) -> Self {
        Self(match token {
            Some(token) if token.bearer.was_accepted() || token.is_trusted(Instant::now()) => {
                [Some(Holder::Identity(token.principal.0)), None, None]
            }
            _ => [Holder::Strangers, Holder::Address(address), Holder::Token(address, token.map(|token| token.id))]
                .map(Some),
        })
    }

    pub(crate) fn at(address: IpAddr) -> Self {
        Self([Some(Holder::Address(Some(address))), None, None])
    }

    fn holders(self) -> impl Iterator<Item = Holder> {
        self.0.into_iter().flatten()
    }
}

impl Budget {
    pub(crate) fn new(capacity: u64) -> Self {
        let capacity = usize::try_from(capacity).unwrap_or(usize::MAX);
        Self(Arc::new(Mutex::new(Ledger { capacity, used: 0, held: AHashMap::new(), refusals: 0 })))
    }

    /// An empty reservation that may grow to all that is left.
    pub(crate) fn reservation(&self) -> Reservation {
        self.reservation_for(Party::default())
    }

    /// An empty reservation that may grow to the party's share.
    pub(crate) fn reservation_for(&self, party: Party) -> Reservation {
        Reservation { budget: self.clone(), party, held: 0 }
    }

    pub(crate) fn take(&self, party: Party, amount: usize) -> Option<Reservation> {
        let mut reservation = self.reservation_for(party);
        reservation.grow_to(amount).then_some(reservation)
    }

    /// Counts what is held already, whether or not it fits.
    pub(crate) fn charge(&self, amount: usize) -> Reservation {
        self.0.lock().used += amount;
        Reservation { budget: self.clone(), party: Party::default(), held: amount }
    }

    pub(crate) fn used(&self) -> usize {
        self.0.lock().used
    }

    /// How often a reservation could not grow.
    pub(crate) fn refusals(&self) -> u64 {
        self.0.lock().refusals
    }
}

impl Ledger {
    fn has_room(&self, party: Party, more: usize) -> bool {
        let (mut limit, mut used) = (self.capacity, self.used);
        for holder in party.holders() {
            let held = self.held.get(&holder).copied().unwrap_or(0);
            let left = limit.saturating_sub(used - held);
            (limit, used) = (left - left / 4, held);
        }
        more <= limit.saturating_sub(used)
    }
}

impl Reservation {
    /// False, with nothing more taken, if `total` is past the party's share.
    pub(crate) fn grow_to(&mut self, total: usize) -> bool {
        let more = total.saturating_sub(self.held);
        if more == 0 {
            return true;
        }
        let mut ledger = self.budget.0.lock();
        if !ledger.has_room(self.party, more) {
            ledger.refusals += 1;
            return false;
        }
        ledger.used += more;
        for holder in self.party.holders() {
            *ledger.held.entry(holder).or_default() += more;
        }
        self.held = total;
        true
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        if self.held == 0 {
            return;
        }
        let mut ledger = self.budget.0.lock();
        ledger.used -= self.held;
        for holder in self.party.holders() {
            let held = ledger.held.entry(holder).or_default();
            *held -= self.held;
            if *held == 0 {
                ledger.held.remove(&holder);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn all_of(budget: &Budget, party: Party) -> Vec<Reservation> {
        std::iter::from_fn(|| budget.take(party, 1)).collect()
    }

    fn address(last: u8) -> IpAddr {
        [127, 0, 0, last].into()
    }

    #[test]
    fn each_party_leaves_a_quarter_and_gives_back_what_it_took() {
        let budget = Budget::new(6400);
        let held = [1, 2, 3].map(|last| all_of(&budget, Party::at(address(last))));
        assert_eq!(held.each_ref().map(Vec::len), [4800, 1200, 300]);
        drop(held);
        assert_eq!((budget.used(), budget.0.lock().held.len()), (0, 0));
    }

    #[test]
    fn strangers_count_as_one_however_many_tokens_and_addresses_they_have() {
        let budget = Budget::new(6400);
        let stranger = |token: u8, last| all_of(&budget, Party::of(Some(&Token::new(&[token])), Some(address(last))));
        assert_eq!(stranger(0, 1).len(), 2700);
        let crowd: Vec<_> = (0..100).flat_map(|token| stranger(token, 1)).collect();
        assert_eq!(crowd.len(), 3600);
        let others: Vec<_> = (2..100).flat_map(|last| stranger(0, last)).collect();
        assert_eq!(crowd.len() + others.len(), 4800);
    }
}
