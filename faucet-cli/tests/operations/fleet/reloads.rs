//! A reload loses and repeats nothing, and touches only what changed.

use std::fs;
use std::os::unix::fs::symlink;

use faucet_testkit::{Faucet, Guide, Proxy, assert_ids, eventually, http_get, ids_of, rows};
use serde_json::{Value, json};

use super::{Fleet, hang_up, step};

/// Updates `pipelines/` as the kubelet updates a mounted ConfigMap.
fn swap(faucet: &Faucet, edition: u64, files: &[(&str, &Value)]) {
    let at = |name: &str| faucet.path("pipelines").join(name);
    for (name, pipeline) in files {
        faucet.write(&format!("pipelines/..{edition}/{name}"), pipeline.to_string());
    }
    symlink(format!("..{edition}"), at("..data_tmp")).unwrap();
    fs::rename(at("..data_tmp"), at("..data")).unwrap();
    for (name, _) in files.iter().filter(|(name, _)| !at(name).is_symlink()) {
        symlink(format!("..data/{name}"), at(name)).unwrap();
    }
    let links = fs::read_dir(at("")).unwrap().map(|entry| entry.unwrap().path());
    links.filter(|link| !link.exists()).for_each(|link| fs::remove_file(link).unwrap());
    if edition > 1 {
        fs::remove_dir_all(at(&format!("..{}", edition - 1))).unwrap();
    }
}

fn stamping(edition: u64) -> Value {
    json!([step("set", json!({"values": {"edition": edition}}))])
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn configmap_swaps_under_load_lose_and_repeat_nothing_and_touch_only_what_changed() {
    let fleet = Fleet::new().await;
    let proxy = Proxy::start(fleet.vhost.ports.amqp).await;
    let mut edited = fleet.relay("edited", stamping(1)).await;
    // So that it is in the midst of a backlog at every reload.
    edited["limits"] = json!({"records_per_second": 2000});
    let mut steady = fleet.relay("steady", json!([])).await;
    steady["pipeline"]["sink"]["config"]["url"] = fleet.vhost.url_at("amqp", proxy.port).into();
    let deleted = fleet.relay("deleted", json!([])).await;
    swap(
        &fleet.faucet,
        1,
        &[("edited.yaml", &edited), ("steady.yaml", &steady), ("deleted.yaml", &deleted)],
    );
    let run = fleet.start(&["pipelines", "--watch"]).await;
    fleet.until("deleted", "state", "running").await;
    let metrics = async || http_get(fleet.port, "/metrics").await.unwrap().1;
    assert!(metrics().await.contains("pipeline=\"deleted\""));

    let (mut published, mut arrived) = (0, Vec::new());
    for edition in 1..=4 {
        if edition > 1 {
            edited["pipeline"]["transforms"] = stamping(edition);
            // Under a new name it is another pipeline, which must wait for the old one's queue.
            let name = if edition == 4 { "renamed.yaml" } else { "edited.yaml" };
            swap(&fleet.faucet, edition, &[(name, &edited), ("steady.yaml", &steady)]);
        }
        eventually(&format!("edition {edition} delivers"), async || {
            if published < arrived.len() as u64 + 1500 {
                for queue in ["edited", "steady"] {
                    fleet.amqp.publish(queue, rows(published + 1..=published + 500)).await;
                }
                published += 500;
            }
            arrived.extend(
                fleet.amqp.drain("edited.out").await.into_iter().map(|own| own.data.clone()),
            );
            let last = arrived.last().map(|body| serde_json::from_slice::<Value>(body).unwrap());
            last.is_some_and(|last| last["edition"] == edition)
        })
        .await;
    }
    fleet.until("steady", "delivered", published).await;
    let mut ids = ids_of(arrived);
    eventually("the rest arrive", async || {
        ids.extend(fleet.amqp.drain_ids("edited.out").await);
        ids.len() as u64 >= published
    })
    .await;
    let page = metrics().await;
    assert!(page.contains("pipeline=\"renamed\""), "{page}");
    assert!(
        !page.contains("pipeline=\"deleted\"") && !page.contains("pipeline=\"edited\""),
        "{page}"
    );
    assert_eq!((fleet.amqp.consumers("deleted").await, proxy.connections()), (0, 1));
    run.terminate().await.assert_success();
    ids.extend(fleet.amqp.drain_ids("edited.out").await);
    assert_ids(&ids, 1..=published);
    assert_ids(&fleet.amqp.drain_ids("steady.out").await, 1..=published);
}

#[tokio::test]
async fn a_file_that_is_no_longer_valid_leaves_its_old_pipeline_running() {
    let fleet = Fleet::new().await;
    let relay = fleet.relay("orders", json!([])).await;
    fleet.write("orders", &relay);
    let mut run = fleet.start(&["pipelines"]).await;
    fleet.until("orders", "state", "running").await;

    fleet.faucet.write("pipelines/orders.yaml", "pipeline: {sorce: {}}");
    let mut twin = fleet.relay("other", json!([])).await;
    fleet.write("other", &twin);
    twin["name"] = "orders".into();
    fleet.write("a-twin", &twin);
    hang_up(&mut run, "1 added, 0 changed, 0 removed, 2 invalid").await;
    assert!(fleet.status("orders").await["reload_error"].to_string().contains("sorce"));
    let status = fleet.command(&["status"]).await.stdout;
    assert!(
        status.contains("not reloaded: pipelines/a-twin.yaml: pipelines/orders.yaml has the name"),
        "{status}"
    );
    fleet.amqp.publish("orders", rows(1..=10)).await;
    fleet.until("orders", "delivered", 10).await;

    fleet.faucet.write("pipelines/orders.yaml", format!("# Only a comment is new.\n{relay:#}"));
    fs::remove_file(fleet.faucet.path("pipelines/a-twin.yaml")).unwrap();
    hang_up(&mut run, "0 added, 0 changed, 0 removed, 0 invalid").await;
    assert_eq!(fleet.status("orders").await["reload_error"], Value::Null);
    run.terminate().await.assert_success();
    assert_ids(&fleet.amqp.drain_ids("orders.out").await, 1..=10);
}

#[tokio::test]
async fn the_guide_to_many_pipelines_can_be_followed() {
    let fleet = Fleet::new().await;
    let (url, address) = (fleet.vhost.url(), format!("127.0.0.1:{}", fleet.port));
    let ours = [("amqp://guest:guest@localhost:5672", &*url), ("127.0.0.1:9464", &address)];
    let mut guide = Guide::open("many-pipelines", &fleet.faucet, &ours);
    guide.run("faucet validate").await;
    let mut run = guide.start("faucet run");
    run.until_logged("\"orders\" is running").await;
    run.until_logged("\"shop\" is running").await;
    guide.run("faucet status").await;
    guide.run("faucet tap").await;
    guide.run("faucet pause").await;
    guide.run("sed").await;
    run.until_logged("reloaded: 0 added, 1 changed").await;
    run.terminate().await.assert_success();
    let ids = fleet.faucet.ids("orders.jsonl");
    assert_ids(&ids, 1..=ids.len().max(2) as u64);
}
