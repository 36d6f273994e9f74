//! Judges answers against the writes that a client has been told of.

use std::{collections::HashMap, sync::Arc};

use arm_simulator::{Simulator, Version};
use parking_lot::Mutex;

/// The revision of each resource in an answer, by lower-case id.
pub(crate) type Revisions = HashMap<String, u64>;

/// For each resource written, the oldest version that a new read may get. Workloads give a resource
/// one writer at a time, so whatever changed it during a write is that write's doing.
pub(crate) struct Ledger {
    arm: Simulator,
    floors: Mutex<HashMap<String, Version>>,
}

/// What one read must show.
pub(crate) struct Floors(Vec<(String, Version)>);

impl Ledger {
    pub(crate) fn new(arm: &Simulator) -> Self {
        Self { arm: arm.clone(), floors: Mutex::default() }
    }

    /// The simulator's latest revision. Take it before sending a write.
    pub(crate) fn mark(&self) -> u64 {
        self.arm.revision()
    }

    /// A write to `id`, sent after `mark`, was answered.
    pub(crate) fn accepted(&self, id: &str, mark: u64) {
        self.raise(id, self.arm.history(id).into_iter().find(|version| version.revision > mark));
    }

    /// A poll said that the operation on `id` has ended.
    pub(crate) fn ended(&self, id: &str) {
        self.raise(id, self.arm.history(id).pop());
    }

    /// The floors of a resource, or of a list's members. Take them before sending the read.
    pub(crate) fn floors(&self, path: &str) -> Floors {
        let path = path.to_ascii_lowercase();
        let covers = |id: &str| id == path || id.rsplit_once('/').is_some_and(|(list, _)| list == path);
        Floors(self.floors.lock().iter().filter(|(id, _)| covers(id)).map(|(id, floor)| (id.clone(), *floor)).collect())
    }

    /// Whether an answer shows a resource as it was before a write, or lacks one that a write made.
    pub(crate) fn is_stale(&self, floors: &Floors, pages: &[Arc<Revisions>]) -> bool {
        floors.0.iter().any(|(id, floor)| match pages.iter().find_map(|page| page.get(id)) {
            Some(revision) => *revision < floor.revision,
            None => self.arm.history(id).iter().all(|version| version.exists || version.revision < floor.revision),
        })
    }

    fn raise(&self, id: &str, floor: Option<Version>) {
        self.floors.lock().extend(floor.map(|floor| (id.to_ascii_lowercase(), floor)));
    }
}
