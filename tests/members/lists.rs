//! Which members a list or parent answers, and which it must not.

use arm_simulator::{Fault, Matcher, SUBSCRIPTION, ScaleSet};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::cluster::*;

#[tokio::test(start_paused = true)]
async fn list_answers_its_members_with_their_own_bytes_and_etags() {
    let cluster = Cluster::new().await;
    let (group, pool) = (&cluster.group, cluster.pool(3));
    group.add_cluster_network();
    group.add_vm("vm", None);
    let mut members =
        vec![group.add_disk("disk"), group.add_availability_set("set"), group.add_public_ip("ip"), instance(&pool, 1)];
    let network = ["networkInterfaces/vm-nic", "loadBalancers/kubernetes", "networkSecurityGroups/nsg"];
    members
        .extend(network.into_iter().chain(["routeTables/routes", "virtualNetworks/vnet"]).map(|id| group.network(id)));
    let mut pairs: Vec<_> = members.into_iter().map(|id| (id.rsplit_once('/').unwrap().0.to_owned(), id)).collect();
    pairs.push((format!("{pool}/networkInterfaces"), format!("{}/networkInterfaces/nic", instance(&pool, 2))));

    for (list, id) in &pairs {
        cluster.verify(list, id).await;
        cluster.get(list).await;
        let (cached, direct) = (cluster.get(&id.to_uppercase()).await, cluster.refresh(id).await);
        assert_eq!((cached.cache_status(), direct.cache_status()), (MEMBER, MISS), "{id}");
        assert_eq!((&cached.body, cached.header("etag")), (&direct.body, direct.header("etag")), "{id}");
    }
    assert_eq!(cluster.requests("member"), pairs.len() as f64);
}

const CHILDREN: [&str; 4] = [
    "virtualNetworks/vnet/subnets/nodes",
    "routeTables/routes/routes/pods",
    "networkSecurityGroups/nsg/securityRules/https",
    "loadBalancers/kubernetes/backendAddressPools/kubernetes",
];

#[tokio::test(start_paused = true)]
async fn embedded_child_is_answered_from_its_list_its_parent_and_its_parents_list() {
    for cut in 1..=3 {
        let cluster = Cluster::new().await;
        cluster.group.add_cluster_network();
        for child in CHILDREN.map(|child| cluster.group.network(child)) {
            let holder = child.rsplitn(cut + 1, '/').last().unwrap();
            cluster.verify(holder, &child).await;
            cluster.get(holder).await;
            assert_eq!(cluster.read(&child).await, MEMBER, "{child} from {cut} segments up");
            assert_eq!(
                cluster.get(&child).await.header("etag"),
                cluster.arm.resource(&child).unwrap()["etag"].as_str()
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn write_to_a_child_outdates_its_parent_and_siblings() {
    let cluster = Cluster::new().await;
    cluster.group.add_cluster_network();
    let table = cluster.group.network("routeTables/routes");
    cluster.verify(&cluster.group.network("routeTables"), &table).await;
    cluster.verify(&cluster.group.network("routeTables"), &format!("{table}/routes/pods")).await;
    cluster.get(&cluster.group.network("routeTables")).await;
    cluster.put(&format!("{table}/routes/new"), &json!({ "properties": {} })).await;
    assert_eq!(cluster.read(&format!("{table}/routes/pods")).await, MISS);
    assert_eq!(cluster.read(&table).await, MISS);
}

#[tokio::test(start_paused = true)]
async fn absence_from_a_list_answers_nothing() {
    let cluster = Cluster::new().await;
    let pool = cluster.pool(1);
    cluster.verify(&instances(&pool), &instance(&pool, 0)).await;
    cluster.get(&instances(&pool)).await;
    cluster.arm.scale(&pool, 2);
    assert_eq!(cluster.read(&instance(&pool, 1)).await, MISS);
}

#[tokio::test(start_paused = true)]
async fn list_answers_only_its_own_principal_version_and_query() {
    let cluster = Cluster::new().await;
    let pool = cluster.pool(4);
    cluster.verify(&instances(&pool), &instance(&pool, 0)).await;
    let other = cluster.sign_in("other").await;
    cluster.get(&instances(&pool)).await;
    let replies = [
        other.get(&url(&instance(&pool, 0))).await,
        cluster.caller.get(&format!("{}?api-version=2024-03-01", instance(&pool, 1))).await,
        cluster.caller.get(&format!("{}&$expand=instanceView", url(&instance(&pool, 2)))).await,
    ];
    assert_eq!(replies.each_ref().map(|reply| reply.cache_status()), [MISS; 3]);
    let rotated = cluster.sign_in("controller").await;
    assert_eq!(rotated.get(&url(&instance(&pool, 3))).await.cache_status(), MEMBER);
}

#[tokio::test(start_paused = true)]
async fn narrowed_and_expanded_lists_answer_no_member() {
    for query in ["$expand=instanceView", "$select=name", "$filter=name%20eq%20'a'"] {
        let cluster = Cluster::new().await;
        let pool = cluster.pool(1);
        let (list, member) = (url(&instances(&pool)), url(&instance(&pool, 0)));
        assert_eq!(cluster.caller.get(&format!("{list}&{query}")).await.status, 200);
        for member in [format!("{member}&{query}"), member] {
            assert_eq!(cluster.caller.get(&member).await.cache_status(), MISS, "{member}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn subscription_wide_list_answers_no_compute_member() {
    let cluster = Cluster::new().await;
    let disk = cluster.group.add_disk("disk");
    let all = cluster.get(&format!("/subscriptions/{SUBSCRIPTION}/providers/Microsoft.Compute/disks")).await;
    assert!(all.json()["value"][0]["id"].as_str().unwrap().eq_ignore_ascii_case(&disk));
    assert_eq!(cluster.read(&disk).await, MISS);
}

#[tokio::test(start_paused = true)]
async fn standalone_vms_and_flexible_stubs_are_not_answered_from_lists() {
    let cluster = Cluster::new().await;
    let (vm, set) = (cluster.group.add_vm("vm", None), cluster.group.add_scale_set(ScaleSet::flexible("flex", 1)));
    cluster.get(&cluster.group.compute("virtualMachines")).await;
    let stubs = cluster.get(&instances(&set)).await.json();
    assert_eq!(cluster.read(&vm).await, MISS);
    assert_eq!(cluster.read(&cluster.group.compute("virtualMachines/flex_00000000")).await, MISS);
    let stub = cluster.get(stubs["value"][0]["id"].as_str().unwrap()).await;
    assert_eq!((stub.status.as_u16(), stub.cache_status()), (400, MISS));
}

#[tokio::test(start_paused = true)]
async fn vm_that_is_still_being_created_stays_in_the_list_but_is_not_answered_from_it() {
    let cluster = Cluster::new().await;
    let pool = cluster.pool(3);
    cluster.verify(&instances(&pool), &instance(&pool, 0)).await;
    cluster.arm.edit(&instance(&pool, 1), |vm| vm["properties"]["osProfile"] = json!({}));
    cluster.arm.edit(&instance(&pool, 2), |vm| vm["properties"]["networkProfile"] = json!({ "networkInterfaces": [] }));
    cluster.arm.begin_instance(&pool, 3);
    let truth: Vec<_> = (0..4).map(|number| cluster.arm.resource(&instance(&pool, number))).collect();
    assert_eq!(cluster.get(&instances(&pool)).await.json()["value"], json!(truth));
    for (number, outcome) in [MEMBER, MISS, MISS, MISS].into_iter().enumerate() {
        assert_eq!(cluster.read(&instance(&pool, number)).await, outcome, "VM {number}");
    }
}

#[tokio::test(start_paused = true)]
async fn member_expires_with_its_list() {
    let cluster = Cluster::new().await;
    let pool = cluster.pool(1);
    cluster.verify(&instances(&pool), &instance(&pool, 0)).await;
    cluster.get(&instances(&pool)).await;
    sleep(COMPUTE_TTL / 2).await;
    assert_eq!(cluster.get(&instance(&pool, 0)).await.header("age"), Some("2"));
    sleep(COMPUTE_TTL / 2).await;
    assert_eq!(cluster.read(&instance(&pool, 0)).await, MISS);
}

#[tokio::test(start_paused = true)]
async fn later_fetch_wins_whether_member_or_list() {
    let cluster = Cluster::new().await;
    let pool = cluster.pool(1);
    let (list, vm) = (instances(&pool), instance(&pool, 0));
    cluster.verify(&list, &vm).await;
    cluster.get(&list).await;
    cluster.arm.touch(&vm);
    cluster.refresh(&vm).await;
    assert_eq!(cluster.read(&vm).await, HIT);
    cluster.arm.touch(&vm);
    cluster.refresh(&list).await;
    assert_eq!(cluster.read(&vm).await, MEMBER);
    cluster.arm.delete(&vm);
    cluster.refresh(&list).await;
    assert_eq!(cluster.get(&vm).await.status, 400);
}

#[tokio::test(start_paused = true)]
async fn list_does_not_bring_back_a_member_that_arm_has_denied() {
    let cluster = Cluster::new().await;
    let address = cluster.group.add_public_ip("ip");
    cluster.verify(&cluster.group.network("publicIPAddresses"), &address).await;
    cluster.get(&cluster.group.network("publicIPAddresses")).await;
    cluster.arm.delete(&address);
    assert_eq!(cluster.refresh(&address).await.status, 404);
    assert_eq!(cluster.get(&address).await.status, 404);
}

#[tokio::test(start_paused = true)]
async fn doubtful_list_is_passed_on_and_its_doubtful_part_answers_nothing() {
    let without = |mut member: Value, field| {
        member.as_object_mut().unwrap().remove(field);
        member
    };
    for case in 0..6 {
        let cluster = Cluster::new().await;
        let ids = cluster.addresses(2);
        cluster.verify(&cluster.group.network("publicIPAddresses"), &ids[0]).await;
        let [doubtful, sound] = [0, 1].map(|at| cluster.arm.resource(&ids[at]).unwrap());
        let (value, outcome) = match case {
            0 => (json!([without(doubtful, "id"), sound]), MEMBER),
            1 => (json!([without(doubtful, "name"), sound]), MEMBER),
            2 => (json!([doubtful, sound, { "id": ids[0].to_uppercase(), "name": "twin" }]), MEMBER),
            3 => (json!([null, 7, { "id": 7 }, sound]), MEMBER),
            4 => (doubtful, MISS),
            _ => (Value::Null, MISS),
        };
        let body = json!({ "value": value }).to_string();
        cluster.arm.inject(Matcher::any().page(1), Fault::Body(body.clone()), 1);
        assert_eq!(cluster.get(&cluster.group.network("publicIPAddresses")).await.body, body);
        assert_eq!([cluster.read(&ids[0]).await, cluster.read(&ids[1]).await], [MISS, outcome], "case {case}");
    }
}
