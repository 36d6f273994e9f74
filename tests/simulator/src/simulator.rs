//! The handle that tests hold, and changes made behind a proxy's back.

use std::{collections::HashMap, sync::Arc};

use parking_lot::{Mutex, MutexGuard};
use serde_json::{Value, json};
use tokio::time::Instant;

use crate::{
    Config, GROUP, Outcome, SUBSCRIPTION, TENANT, Version, bodies::catalog, fault::Faults, identity::Directory,
    journal::Journal, path::Path, quota::Quota, reply::Reply, store::properties, world::World,
};

/// A simulated ARM. Clones share one state.
#[derive(Clone)]
pub struct Simulator(Arc<Mutex<State>>);

pub(crate) struct State {
    pub(crate) world: World,
    pub(crate) directory: Directory,
    pub(crate) quota: Quota,
    pub(crate) faults: Faults,
    pub(crate) journal: Journal,
    /// The results of batches that got 202, by principal and id.
    pub(crate) batches: HashMap<(Option<String>, String), Reply>,
    pub(crate) random: fastrand::Rng,
}

impl Default for Simulator {
    fn default() -> Self {
        Self::new(Config::default())
    }
}

impl Simulator {
    /// An ARM that holds [`SUBSCRIPTION`] and its empty resource group [`GROUP`].
    pub fn new(config: Config) -> Self {
        let random = fastrand::Rng::with_seed(config.seed);
        let mut world = World::new(config);
        world.store.put(&Path::new(&format!("/tenants/{TENANT}")), catalog::tenant());
        let simulator = Self(Arc::new(Mutex::new(State {
            world,
            directory: Directory::default(),
            quota: Quota::default(),
            faults: Faults::default(),
            journal: Journal::default(),
            batches: HashMap::new(),
            random,
        })));
        simulator.add_group(SUBSCRIPTION, GROUP);
        simulator
    }

    /// Changes the settings for the requests still to come.
    pub fn configure(&self, change: impl FnOnce(&mut Config)) {
        change(&mut self.lock().world.config);
    }

    /// The scheme and authority of the simulator's links.
    pub fn origin(&self) -> String {
        self.lock().world.origin().to_owned()
    }

    /// Sets how the next operation to start will end. Calls queue up.
    pub fn plan_outcome(&self, outcome: Outcome) {
        self.lock().world.operations.planned_outcomes.push_back(outcome);
    }

    /// The state, brought up to the present.
    pub(crate) fn lock(&self) -> MutexGuard<'_, State> {
        let mut state = self.0.lock();
        state.world.advance(Instant::now());
        state
    }
}

/// The truth, read without a request.
impl Simulator {
    /// A resource's current body.
    pub fn resource(&self, id: &str) -> Option<Value> {
        Some(self.lock().world.store.get(&Path::new(id))?.value())
    }

    /// The ids now in a list, such as `{scale set}/virtualMachines`, in the order of its pages.
    pub fn members(&self, list: &str) -> Vec<String> {
        self.lock().world.store.list(&Path::new(list), "").map(|item| item.path.id.clone()).collect()
    }

    /// The revision of the latest change to any resource.
    pub fn revision(&self) -> u64 {
        self.lock().world.store.revision
    }

    /// Every version that an id has had, oldest first. Before the first, it did not exist.
    pub fn history(&self, id: &str) -> Vec<Version> {
        self.lock().world.store.history(&Path::new(id))
    }
}

/// Outside changes. They take effect at once, and cost no call. Those that return `bool` return
/// false, and do nothing, if the resource does not exist.
impl Simulator {
    /// Creates or replaces a resource. Its id, name, etag and revision are filled in, and so is a
    /// missing `provisioningState`.
    ///
    /// # Panics
    /// If the body is no JSON object.
    pub fn put(&self, id: &str, mut body: Value) {
        let state = &mut properties(&mut body)["provisioningState"];
        if state.is_null() {
            *state = json!("Succeeded");
        }
        let (world, path) = (&mut self.lock().world, Path::new(id));
        world.save(&path, body);
        world.apply_side_effects(&path);
    }

    /// Changes a resource's body. The closure must not call the simulator.
    pub fn edit(&self, id: &str, change: impl FnOnce(&mut Value)) -> bool {
        self.change(id, |world, path| {
            world.edit(path, change);
            world.apply_side_effects(path);
        })
    }

    /// Gives a resource a new revision and etag, and changes nothing else.
    pub fn touch(&self, id: &str) -> bool {
        self.change(id, |world, path| world.edit(path, |_| {}))
    }

    /// Removes a resource and all under it. A scale set's capacity follows the loss of a VM.
    pub fn delete(&self, id: &str) -> bool {
        self.change(id, |world, path| {
            let model = world.store.get(path).and_then(|machine| world.model_of(&machine));
            world.remove(path);
            model.iter().for_each(|model| world.recount(model));
        })
    }

    /// Sets a scale set's capacity. New VMs are ready at once; those with the highest ids go first.
    pub fn scale(&self, scale_set: &str, capacity: u64) -> bool {
        self.edit(scale_set, |body| {
            body["sku"] = crate::write::merged(body["sku"].take(), json!({ "capacity": capacity }))
        })
    }

    /// Sets `provisioningState`, such as `Deleting`, until something else changes it.
    pub fn set_provisioning_state(&self, id: &str, state: &str) -> bool {
        self.change(id, |world, path| world.set_state(path, state))
    }

    /// Sets what a VM's instance view shows after `PowerState/`, such as `deallocated`.
    pub fn set_power_state(&self, id: &str, state: &str) -> bool {
        self.change(id, |world, path| world.set_power(path, state))
    }

    /// Adds a VM that has no computer name and no NIC yet, and returns its id. It has a new `vmId`,
    /// and replaces any VM with this instance id. `None` if there is no such scale set.
    pub fn begin_instance(&self, scale_set: &str, instance_id: u64) -> Option<String> {
        let world = &mut self.lock().world;
        let model = world.model(&Path::new(scale_set))?;
        let instance = world.begin_instance(&model, instance_id);
        world.recount(&model);
        Some(instance.id)
    }

    /// Completes a VM from [`begin_instance`](Self::begin_instance).
    pub fn finish_instance(&self, id: &str) -> bool {
        self.lock().world.finish_instance(&Path::new(id))
    }

    fn change(&self, id: &str, change: impl FnOnce(&mut World, &Path)) -> bool {
        let world = &mut self.lock().world;
        let resource = world.store.get(&Path::new(id));
        resource.map(|resource| change(world, &resource.path)).is_some()
    }
}

impl World {
    /// Does at once what an operation on this resource would do over time.
    fn apply_side_effects(&mut self, path: &Path) {
        let (added, surplus) = self.follow_capacity(path);
        for instance in &added {
            self.finish_instance(instance);
        }
        surplus.iter().for_each(|instance| self.remove(instance));
        self.sync_attachments(path);
    }
}
