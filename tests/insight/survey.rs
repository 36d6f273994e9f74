//! `armcache doctor --survey`, through the real binary.

use arm_simulator::{Fault, Matcher, Role, ScaleSet};

use crate::commands::{Scene, run};

async fn survey(scene: &Scene) -> Result<String, String> {
    run(&["doctor", "--survey", scene.proxy.endpoint()], &scene.arm.token("operator", Role::Reader)).await
}

#[tokio::test]
async fn survey_tells_pages_costs_and_differences_within_its_reads_and_names_nothing() {
    let scene = Scene::new(&["--plain-http"]).await;
    scene.arm.configure(|arm| (arm.scale_set_page_size, arm.quota) = (Some(7), true));
    let group = scene.arm.group();
    let set = group.add_scale_set(ScaleSet::uniform("secretpool", 20).with_tag("secrettag", "x"));
    group.add_disk("secretdisk");
    group.add_vm("secretvm", None);

    let text = survey(&scene).await.unwrap();
    println!("{text}");
    let promised: u64 = text.split_whitespace().find_map(|word| word.parse().ok()).unwrap();
    let counters = scene.arm.counters();
    assert!(counters.calls <= promised && counters.writes == 0);
    let section = |name: &str| {
        text.split("\n\n").find(|it| it.contains(&format!("{name}, at"))).unwrap_or_else(|| panic!("{text}"))
    };
    let vms = section("virtualMachineScaleSets/virtualMachines");
    assert!(vms.contains(": 7, and more pages follow") && vms.contains("a charge of 7"), "{vms}");
    assert!(
        section("/disks").contains(": 1, which is all") && section("/disks").contains("equal; armcache expects"),
        "{text}"
    );
    let mut private = set.split('/').skip(2).step_by(2).take(2).chain(["secret", "127.0.0.1"]);
    assert_eq!(private.find(|name| text.contains(name)), None, "{text}");
}

#[tokio::test]
async fn survey_stops_at_a_429_and_sends_no_token_to_a_stranger() {
    let scene = Scene::new(&["--plain-http", "--shadow"]).await;
    scene.arm.group().add_disk("disk");
    scene.arm.inject(Matcher::url("/disks"), Fault::Throttle(600), 9);
    assert!(survey(&scene).await.unwrap_err().contains("throttling"));
    assert_eq!(scene.arm.counters().faults, 1);

    scene.arm.reset_counters();
    assert!(run(&["doctor", "--survey", scene.server.url()], "token").await.unwrap_err().contains("no Cache-Status"));
    assert_eq!(scene.arm.counters().calls, scene.arm.counters().metadata);
}
