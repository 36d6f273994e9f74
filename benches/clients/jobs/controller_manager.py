"""cloud-controller-manager: Services, routes, nodes that come and go, and restarts."""

import time
from collections.abc import Sequence

from controllers.cluster import Cluster
from controllers.estate import Machine, grow, instances, network, resource
from controllers.manager import Manager, prepare
from job import Job
from programs import expect
from stage import Stage, until

# It notices that a VM is gone only once its own cache, of 10 minutes, has expired.
PATIENCE_SECONDS = 900
ROUTE_BATCH_SECONDS = 30


def cluster_life(stage: Stage) -> None:
    cluster, pools = Cluster(stage), stage.arm["scale_sets"]
    machines = [vm for pool in pools for vm in instances(stage, pool)]
    cluster.register(machines)
    manager = Manager(stage, cluster, routes=True)
    services, churn, idle = (2, 5, 10) if stage.short else (8, 50, 60)

    with stage.row(f"start, and routes for {len(machines):,} nodes"):
        manager.start()
        _await_routes(stage, machines)
    batch = time.monotonic()

    with stage.row(f"{services} LoadBalancer Services"):
        for number in range(services):
            cluster.add_service(f"web{number}")
        until("addresses", lambda: len(cluster.service_addresses()) == services, PATIENCE_SECONDS)
        balancer = resource(stage, network(stage, "loadBalancers/kubernetes"))["properties"]
        expect("rules", len(balancer["loadBalancingRules"]), services)
        expect("distinct addresses", len(set(cluster.service_addresses())), services)

    # Both sides start at the same point between two batches of routes.
    time.sleep((batch - time.monotonic()) % ROUTE_BATCH_SECONDS)
    with stage.row(f"{churn} nodes added outside"):
        added = grow(stage, pools[-1], churn)
        cluster.register(added)
        machines += added
        _await_routes(stage, machines)

    # The short form does not wait for that cache.
    if not stage.short:
        with stage.row(f"{churn} nodes deleted outside"):
            dead, machines = machines[:churn], machines[churn:]
            _kill(stage, cluster, dead)
            _await_removal(cluster, machines)
            _await_routes(stage, machines)

    with stage.row("restart"):
        ensured = manager.said("EnsuredLoadBalancer") + services
        manager.start()
        until("Services", lambda: manager.said("EnsuredLoadBalancer") >= ensured, PATIENCE_SECONDS)

    with stage.row(f"{idle} s with nothing to do"):
        time.sleep(idle)
        expect("Nodes", len(cluster.node_names()), len(machines))


def dead_nodes(stage: Stage) -> None:
    cluster, machines = Cluster(stage), instances(stage, "pool0")
    cluster.register(machines)
    dead, live = machines[::2], machines[1::2]
    _kill(stage, cluster, dead)
    manager = Manager(stage, cluster, routes=False)
    with stage.row(f"start with {len(dead)} dead Nodes of {len(machines)}"):
        manager.start()
        _await_removal(cluster, live)


def _kill(stage: Stage, cluster: Cluster, machines: Sequence[Machine]) -> None:
    for machine in machines:
        stage.change("delete", machine.id)
    for machine in machines:
        cluster.lose_contact(machine)


def _await_removal(cluster: Cluster, live: Sequence[Machine]) -> None:
    names = {machine.name for machine in live}
    until("dead Nodes to go", lambda: cluster.node_names() <= names, PATIENCE_SECONDS, pause=1)
    expect("live Nodes that were deleted", names - cluster.node_names(), set())


def _await_routes(stage: Stage, machines: Sequence[Machine]) -> None:
    wanted = {machine.name: machine.address for machine in machines}

    def routed() -> bool:
        table = resource(stage, network(stage, "routeTables/routes"))["properties"]
        hops = {route["name"]: route["properties"]["nextHopIpAddress"] for route in table["routes"]}
        # The simulator's table starts with this one, which is not the cluster's.
        del hops["pods"]
        return {name.split("____")[0]: hop for name, hop in hops.items()} == wanted

    until("routes", routed, PATIENCE_SECONDS, pause=1)


LARGE = ["--nodes=1000", "--scale-sets=10"]

JOBS = [
    Job("manager-cluster", cluster_life, LARGE, ["--nodes=40", "--scale-sets=2"], prepare),
    Job("manager-dead-nodes", dead_nodes, ["--nodes=100"], ["--nodes=20"], prepare),
]
