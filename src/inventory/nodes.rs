//! The route from a node's name to its VM.

use std::sync::Arc;

use serde::Serialize;

use super::{
    addresses::Addresses,
    machines::{InstanceState, InstanceView, Machine, Machines},
    options::Options,
    problem::Problem,
    reader::Reader,
    refresh::refresh,
    resource_group::{ResourceGroup, provider_id},
    scale_sets::ScaleSets,
    search::{Found, Search},
};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Node {
    id: String,
    #[serde(rename = "providerID")]
    provider_id: String,
    computer_name: Option<String>,
    state: State,
    group: Option<String>,
    instance_id: Option<String>,
    power_state: Option<String>,
    managed_by: Option<Manager>,
    availability_set: Option<String>,
    #[serde(flatten)]
    addresses: Option<Addresses>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
enum State {
    Present,
    Deleting,
    Gone,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
enum Manager {
    ScaleSet,
    /// As in the controller manager, every VM outside a scale set.
    AvailabilitySet,
}

pub(super) async fn find(
    reader: &Arc<Reader>,
    home: &ResourceGroup,
    name: &str,
    options: &Options,
) -> Result<Node, Problem> {
    let search = Search::new(reader, home, name, options);
    let mut found = search.run().await?;
    if found.is_none() {
        refresh(reader, home).await?;
        found = search.run().await?;
    }
    let unknown = || Problem::not_found("NodeNotFound", format!("no VM is behind the node {name:?}"));
    let (machine, state) = match found.ok_or_else(unknown)? {
        Found::Listed(group, machine) => {
            let state = if machine.state() == InstanceState::Deleting { State::Deleting } else { State::Present };
            (Machine { power_state: power_state(reader, group, &machine).await?, ..machine }, state)
        }
        Found::Buried(machine) => (machine, State::Gone),
    };
    let addresses = match options.wants_addresses {
        true => Some(Addresses::of(reader, &machine).await?),
        false => None,
    };
    let scale_set = machine.scale_set();
    Ok(Node {
        provider_id: provider_id(&machine.id),
        state,
        group: scale_set.or(machine.pool.as_deref()).map(str::to_owned),
        instance_id: scale_set.map(|_| machine.name().to_owned()),
        managed_by: match scale_set {
            Some(_) => Some(Manager::ScaleSet),
            // A tombstone does not say whether the VM was in a Flexible scale set.
            None => (state != State::Gone).then_some(Manager::AvailabilitySet),
        },
        id: machine.id,
        computer_name: machine.computer_name,
        power_state: machine.power_state,
        availability_set: machine.availability_set,
        addresses,
    })
}

/// A resource group's list of VMs shows none, so those cost one more read.
async fn power_state(reader: &Reader, group: &ResourceGroup, machine: &Machine) -> Result<Option<String>, Problem> {
    let sets = reader.list::<ScaleSets>(&group.scale_sets()).await?;
    if let Some(set) = machine.scale_set().and_then(|name| sets.named(name))
        && let Some(listed) = reader.list::<Machines>(&set.machines(group)).await?.named(machine.name())
    {
        return Ok(listed.power_state.clone());
    }
    let view = reader.member::<InstanceView>(&group.instance_view(machine.name())).await?;
    Ok(view.and_then(InstanceView::power_state))
}
