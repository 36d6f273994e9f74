//! Finds a node's VM, reading only the lists that can hold its name.

use super::{
    machines::{InstanceState, Machine, Machines},
    options::Options,
    problem::Problem,
    reader::Reader,
    resource_group::{ResourceGroup, Target, name_in},
    scale_sets::{ScaleSet, ScaleSets},
};

/// A Uniform VM's computer name is its scale set's prefix, then its instance id as this many digits of base 36.
const SUFFIX_LENGTH: usize = 6;

pub(super) struct Search<'a> {
    reader: &'a Reader,
    groups: Vec<ResourceGroup>,
    name: &'a str,
    skips_plain_vms: bool,
}

pub(super) enum Found<'a> {
    Listed(&'a ResourceGroup, Machine),
    /// Only its id and its computer name are set.
    Buried(Machine),
}

/// A list that may hold the node.
enum Place<'a> {
    Uniform {
        scale_set: &'a str,
    },
    /// The resource group's own VMs.
    Group,
}

impl<'a> Search<'a> {
    pub(super) fn new(reader: &'a Reader, home: &ResourceGroup, name: &'a str, options: &Options) -> Self {
        let extra = options.extra_groups.iter().map(|name| ResourceGroup::new(&home.subscription, name));
        let groups = std::iter::once(home.clone()).chain(extra).collect();
        Self { reader, groups, name, skips_plain_vms: options.skips_plain_vms }
    }

    /// A name can be reused, so a VM that is there wins over one that is going, and that over one that is gone.
    pub(super) async fn run(&self) -> Result<Option<Found<'_>>, Problem> {
        let mut deleting = None;
        for group in &self.groups {
            let sets = self.reader.list::<ScaleSets>(&group.scale_sets()).await?;
            for place in self.places(&sets) {
                let machines = self.reader.list::<Machines>(&place.list(group)).await?;
                match self.among(&machines, &place).cloned() {
                    Some(vm) if vm.state() == InstanceState::Deleting => deleting = Some(Found::Listed(group, vm)),
                    Some(vm) => return Ok(Some(Found::Listed(group, vm))),
                    None => {}
                }
            }
        }
        if deleting.is_some() {
            return Ok(deleting);
        }
        for group in &self.groups {
            let sets = self.reader.list::<ScaleSets>(&group.scale_sets()).await?;
            let buried = self.places(&sets).iter().find_map(|place| self.buried(group, &sets, place));
            if let Some(machine) = buried.or_else(|| self.gone_with_its_scale_set(group, &sets)) {
                return Ok(Some(Found::Buried(machine)));
            }
        }
        Ok(None)
    }

    /// The likeliest first. A scale set whose prefix does not begin the name is not among them.
    fn places<'s>(&self, sets: &'s ScaleSets) -> Vec<Place<'s>> {
        let (mut likely, mut possible) = (Vec::new(), Vec::new());
        for set in sets.iter().filter(|set| !set.is_flexible()) {
            let place = Place::Uniform { scale_set: set.name() };
            if self.instance_id_in(set).is_some() {
                likely.push(place);
            } else if set.computer_name_prefix().is_none_or(|prefix| self.after(prefix).is_some()) {
                possible.push(place);
            }
        }
        likely.extend((!self.skips_plain_vms || sets.any_is_flexible()).then_some(Place::Group));
        likely.extend(possible);
        likely
    }

    fn after(&self, prefix: &str) -> Option<&str> {
        let (start, rest) = self.name.split_at_checked(prefix.len())?;
        start.eq_ignore_ascii_case(prefix).then_some(rest)
    }

    /// The instance id, if the name is `{scale set}_{instance id}`.
    fn spelled_instance_id(&self, scale_set: &str) -> Option<&str> {
        self.name.rsplit_once('_').filter(|(start, _)| start.eq_ignore_ascii_case(scale_set)).map(|(_, id)| id)
    }

    /// The instance of a Uniform scale set that the name stands for, in either form.
    fn instance_id_in(&self, set: &ScaleSet) -> Option<String> {
        self.spelled_instance_id(set.name()).map(str::to_owned).or_else(|| {
            let digits = self.after(set.computer_name_prefix().unwrap_or(set.name()))?;
            let is_suffix = digits.len() == SUFFIX_LENGTH && digits.bytes().all(|digit| digit.is_ascii_alphanumeric());
            Some(u64::from_str_radix(digits, 36).ok().filter(|_| is_suffix)?.to_string())
        })
    }

    fn among<'m>(&self, machines: &'m Machines, place: &Place) -> Option<&'m Machine> {
        let by_instance = || match place {
            Place::Uniform { scale_set } => machines.named(self.spelled_instance_id(scale_set)?),
            // A Flexible scale set names its VMs `{scale set}_{suffix}` itself.
            Place::Group => machines.named(self.name).filter(|vm| vm.flexible_set.is_some()),
        };
        let machine = machines.with_computer_name(self.name).or_else(by_instance)?;
        (machine.is_node() && (machine.scale_set().is_some() || !self.skips_plain_vms)).then_some(machine)
    }

    fn buried(&self, group: &ResourceGroup, sets: &ScaleSets, place: &Place) -> Option<Machine> {
        let list = place.list(group);
        // By id where the name gives one: that needs no earlier sighting, and no walk over a large scale-down.
        if let Place::Uniform { scale_set } = place
            && let Some(set) = sets.named(scale_set)
            && let Some(instance) = self.instance_id_in(set).filter(|id| self.reader.has_tombstone(&list, id))
        {
            let computer_name = self.spelled_instance_id(scale_set).is_none().then(|| self.name.to_owned());
            return Some(gone(format!("{}/virtualMachines/{instance}", set.id), computer_name));
        }
        let spelled_set = self.name.rsplit_once('_').and_then(|(set, _)| sets.named(set));
        let member = match place {
            Place::Uniform { scale_set } => self.spelled_instance_id(scale_set),
            Place::Group => spelled_set.is_some_and(ScaleSet::is_flexible).then_some(self.name),
        };
        let seen = self.reader.buried(&list).find(|seen| {
            seen.computer_name.as_ref().is_some_and(|name| name.eq_ignore_ascii_case(self.name))
                || member.is_some_and(|member| name_in(&seen.id).eq_ignore_ascii_case(member))
        })?;
        Some(gone(seen.id.into(), seen.computer_name.map(Into::into)))
    }

    /// The VMs of a scale set that vanished get no tombstones of their own.
    fn gone_with_its_scale_set(&self, group: &ResourceGroup, sets: &ScaleSets) -> Option<Machine> {
        self.reader.buried(&group.scale_sets()).filter(|set| sets.named(name_in(&set.id)).is_none()).find_map(|set| {
            let place = Place::Uniform { scale_set: name_in(&set.id) };
            let machines = self.reader.last_seen::<Machines>(&place.list(group));
            let last = machines.as_ref().and_then(|machines| self.among(machines, &place));
            last.map(|vm| gone(vm.id.clone(), vm.computer_name.clone())).or_else(|| self.buried(group, sets, &place))
        })
    }
}

impl Place<'_> {
    fn list(&self, group: &ResourceGroup) -> Target {
        match self {
            Self::Uniform { scale_set } => group.uniform_machines(scale_set),
            Self::Group => group.machines(),
        }
    }
}

fn gone(id: String, computer_name: Option<String>) -> Machine {
    Machine { id, computer_name, ..Machine::default() }
}
