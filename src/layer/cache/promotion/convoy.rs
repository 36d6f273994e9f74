//! Lists of one type whose members are missed together leave together.
//!
//! Callers that sweep many lists in random order get on only while all of them are fresh. If each
//! list left by itself, all callers would soon wait for it, and it would expire before the last landed.

use std::sync::Arc;

use super::{super::Reader, Cache, Passenger};
use crate::{
    layer::Stack,
    store::{Key, misses::Tally},
};

/// A list that is missed this many times less often than another is no part of the same sweep.
const STRAGGLER: usize = 8;
/// A list that has paid for itself this many times over waits for no other.
const MOST_FARES: usize = 3;

/// The lists that leave with one that has paid for itself.
pub(super) struct Convoy(Vec<Sibling>);

struct Sibling {
    reader: Reader,
    pages: usize,
}

impl Convoy {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn lists(&self) -> impl Iterator<Item = Key> {
        self.0.iter().map(|sibling| sibling.reader.key())
    }
}

impl Cache {
    /// The siblings of `list`, which costs `fare` misses. `None` while the misses do not pay for them all.
    pub(super) fn convoy(&self, list: &Reader, fare: usize, tally: &Tally) -> Option<Convoy> {
        let (mut paid, mut price, mut siblings) = (tally.misses, fare, Vec::new());
        for (target, misses) in tally.family.iter().filter(|(_, misses)| misses * STRAGGLER >= tally.misses) {
            let Some(reader) = self.sibling(list, target) else { continue };
            let pages = self.promotion.pages_for(reader.key());
            (paid, price) = (paid + misses, price + pages);
            siblings.push(Sibling { reader, pages });
        }
        if paid >= price {
            return Some(Convoy(siblings));
        }
        (tally.misses >= fare * MOST_FARES).then_some(Convoy(Vec::new()))
    }

    /// `target` comes from the store, so it is checked before a caller's token is sent to it.
    fn sibling(&self, list: &Reader, target: &str) -> Option<Reader> {
        let reader = Reader { call: list.call.get(target)?, ..*list };
        let (route, own) = (&reader.call.route, &list.call.route);
        let is_sibling = route.is_list
            && route.read()?.may_answer_members
            && route.is(own.kind?.name)
            && route.subscription == own.subscription
            && reader.key() != list.key();
        (is_sibling && self.may_promote(reader.key(), route) && self.quota.has_room(&reader.call)).then_some(reader)
    }

    /// Starts each list that is neither fresh nor under way, and waits for none.
    pub(super) fn launch(self: &Arc<Self>, convoy: Convoy, next: &Stack) {
        for Sibling { reader, pages } in convoy.0 {
            let (cache, next) = (self.clone(), next.clone());
            tokio::spawn(async move { cache.prefetch(&reader, || Some(Passenger::Member(pages)), &next).await });
        }
    }
}
