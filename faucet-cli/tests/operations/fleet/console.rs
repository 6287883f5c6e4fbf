//! Each screen of the console, in Chromium, by keyboard alone.

use faucet_testkit::browser::{Browser, ENTER};
use faucet_testkit::{QueueKind, Running, assert_ids, eventually, rows};
use serde_json::{Value, json};

use super::{Fleet, TOKEN, hang_up, step};
use crate::{file, rabbitmq};

const MARKUP: &str = "<img src=x onerror=document.title='run'><b>bold</b>";

/// `shop` feeds `orders`, which has a graph with branches. `refunds` fails, and `returns` has
/// several inputs and a DLQ that is a queue.
async fn start(fleet: &Fleet) -> (Running, Value) {
    let queue = |key: &str| rabbitmq(&fleet.vhost, json!({"routing_key": key}));
    for name in ["orders", "billing.eu", "billing.world", "web", "store", "returns.dead"] {
        fleet.amqp.declare_queue(name, QueueKind::Classic).await;
    }
    let fields = json!({"id": {"increment": 1000}, "region": {"choice": ["eu", "eu", "us"]}, "amount": {"choice": ["12", "340"]}, "card": {"choice": ["4111"]}});
    let source = step("generate", json!({"rate": 120, "fields": fields}));
    fleet.write("shop", &json!({"pipeline": {"source": source, "sink": queue("orders")}}));
    let (mut eu, mut world) = (queue("billing.eu"), queue("billing.world"));
    (eu["when"], world["when"]) =
        (json!({"path": "region", "op": "eq", "value": "eu"}), json!("else"));
    let orders = json!({"pipeline": {
        "source": rabbitmq(&fleet.vhost, json!({"queue": "orders"})),
        "transforms": [step("redact", json!({"fields": ["card"]})), step("cast", json!({"fields": {"amount": "int"}}))],
        "outputs": {"eu": eu, "world": world},
        "dlq": {"sink": file("dead.jsonl")},
    }});
    fleet.write("orders", &orders);
    let mut refunds = fleet.relay("refunds", json!([])).await;
    refunds["pipeline"]["sink"]["config"]["exchange"] = "ledger".into();
    fleet.write("refunds", &refunds);
    let [mut web, store] =
        ["web", "store"].map(|name| rabbitmq(&fleet.vhost, json!({"queue": name})));
    web["transforms"] = json!([step("cast", json!({"fields": {"id": "int"}}))]);
    fleet.write("returns", &json!({"pipeline": {
        "inputs": {"web": web, "store": store},
        "outputs": {"store": queue("returns.out"), "archive": step("file", json!({"path": "returns.jsonl", "if_exists": "append"}))},
        "dlq": {"sink": queue("returns.dead")},
    }}));
    let run = fleet.start(&["pipelines"]).await;
    fleet.until("orders", "state", "running").await;
    (run, orders)
}

async fn assert_text_stayed_text(browser: &Browser) {
    browser.until_shown(MARKUP).await;
    let made =
        browser.eval("document.querySelectorAll('main img, main code *, main pre b').length").await;
    assert!(made == 0 && browser.eval("document.title").await != "run");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn every_screen_works_by_keyboard_and_shows_records_only_as_text_and_with_the_token() {
    let fleet = Fleet::new().await;
    let ((mut run, mut orders), browser) = tokio::join!(start(&fleet), Browser::start());
    let bad = (1..=25)
        .map(|id| json!({"id": id, "region": "eu", "amount": "n/a", "note": MARKUP}).to_string());
    fleet.amqp.publish("orders", bad.chain(["not JSON".to_owned()])).await;
    fleet.until("orders", "dead_lettered", 26).await;
    let origin = format!("http://127.0.0.1:{}", fleet.port);
    browser.open(&origin).await;

    overview(&browser).await;
    flow(&browser).await;
    unlock(&browser).await;
    tap(&fleet, &browser).await;

    browser.choose("Pause").await;
    browser.until("document.activeElement.textContent == 'Resume' && !document.activeElement.ariaDisabled").await;
    assert_eq!(fleet.amqp.consumers("orders").await, 0);
    browser.press(ENTER).await;
    fleet.until("orders", "state", "running").await;

    orders["pipeline"]["transforms"][1]["config"]["on_error"] = "null".into();
    fleet.write("orders", &orders);
    hang_up(&mut run, "0 added, 1 changed").await;
    dead_letters(&fleet, &browser).await;
    queues(&fleet, &browser).await;
    letters_in_a_queue(&fleet, &browser).await;

    let foreign = format!(
        "performance.getEntriesByType('resource').filter(own => !own.name.startsWith('{origin}/')).length"
    );
    assert_eq!(browser.eval(&foreign).await, 0);
    assert_eq!(browser.errors().await, [""; 0]);
    browser.choose("Lock").await;
    browser.until_shown("This needs the token").await;
    other_origins(&fleet, &browser).await;
    run.terminate().await.assert_success();
}

async fn overview(browser: &Browser) {
    browser.until_shown("3 of 4").await;
    browser.until_shown("ledger").await;
    browser.until("document.querySelectorAll('.trend .line').length == 2").await;
    let background = async |theme| {
        browser.prefer(theme).await;
        browser.eval("getComputedStyle(document.documentElement).backgroundColor").await
    };
    assert_ne!(background("dark").await, background("light").await);
    browser.screenshot("overview").await;
    browser.fill("Filter", "ord").await;
    browser.until("document.querySelectorAll('tbody tr').length == 1").await;
    browser.choose("orders").await;
}

async fn flow(browser: &Browser) {
    browser.until("document.querySelectorAll('.edge.moving.accent').length == 4").await;
    let texts = |selector: &str| {
        format!("[...document.querySelectorAll('{selector}')].map(own => own.textContent)")
    };
    let nodes = browser.eval(&texts(".node .title")).await;
    assert_eq!(
        nodes,
        json!(["orders", "redact", "cast", "billing.eu", "billing.world", "dead.jsonl"])
    );
    browser.until("document.querySelectorAll('.plot .line').length == 4").await;
    browser.screenshot("flow").await;
    browser.choose("Tap source").await;
}

async fn unlock(browser: &Browser) {
    browser.until_shown("This needs the token").await;
    browser.choose("Unlock").await;
    browser.press(&format!("wrong{ENTER}")).await;
    browser.until_shown("That is not the token").await;
    assert_eq!(browser.eval("document.querySelectorAll('details').length").await, 0);
    browser.screenshot("unlock").await;
    browser.fill("Token", &format!("{TOKEN}{ENTER}")).await;
}

async fn tap(fleet: &Fleet, browser: &Browser) {
    browser.until_shown("\"card\":\"4111\"").await;
    browser.screenshot("tap").await;
    browser.fill("Where", &format!(".note{ENTER}")).await;
    browser.until_shown("Waiting for a record").await;
    let odd = format!(
        r#"{{"id":999,"region":"us","amount":"5","exact":12345678901234567890.10,"note":"{MARKUP}"}}"#
    );
    fleet.amqp.publish("orders", [odd]).await;
    browser.until_shown("1 record sampled").await;
    browser.choose("\"id\":999").await;
    browser.until_shown("\"exact\": 12345678901234567890.10").await;
    assert_text_stayed_text(browser).await;
    browser.screenshot("tap-record").await;
}

async fn dead_letters(fleet: &Fleet, browser: &Browser) {
    browser.choose("Dead letters").await;
    browser.until_shown("26 letters with 2 causes").await;
    browser.choose("\"id\":2,").await;
    browser.until_shown("After 1 attempt").await;
    assert_text_stayed_text(browser).await;
    browser.screenshot("dead-letters").await;
    browser.choose("Show more (22 left)").await;
    browser.choose("Show more (5 left)").await;
    browser.until_shown("\"id\":25,").await;

    browser.choose("Replay all of kind transform").await;
    browser.until_shown("25 letters would be sent, and 1 would stay").await;
    assert_eq!(fleet.faucet.lines("dead.jsonl").len(), 26);
    browser.screenshot("replay").await;
    browser.choose("Replay 25").await;
    browser.until_shown("Sent 25 letters").await;
    browser.until_shown("1 letter with 1 cause").await;
    fleet.command(&["pause", "shop"]).await;
    let mut billed = fleet.amqp.drain_ids("billing.eu").await;
    billed.retain(|id| *id < 1000);
    assert_ids(&billed, 1..=25);
    // The replay has had the same nodes, and must not have marked their connections as closed.
    let is_up = async || fleet.status("orders").await["nodes"][3]["connection"] == "up";
    eventually("the pipeline's own sink is up", is_up).await;
}

async fn queues(fleet: &Fleet, browser: &Browser) {
    for name in ["stuck", "retry"] {
        fleet.amqp.declare_queue(name, QueueKind::Quorum).await;
    }
    let message = |id: u64| json!({"id": id, "region": if id.is_multiple_of(3) { "us" } else { "eu" }, "note": MARKUP});
    fleet.amqp.publish("stuck", (1..=30).map(|id| message(id).to_string())).await;
    browser.choose("Queues").await;
    browser.until_shown("Group by").await;
    browser.fill("Queue name", "stuck").await;
    browser.fill("Group by", &format!(".region{ENTER}")).await;
    browser.until_shown("of 30 in this quorum queue").await;
    let groups = browser.eval("[...document.querySelector('.counts table').rows].map(row => row.lastChild.textContent)").await;
    assert_eq!(groups, json!(["20", "10"]));
    browser.screenshot("queue-inspect").await;

    browser.fill("Where", r#".region == "us""#).await;
    browser.choose("Search").await;
    browser.until_shown("10 shown, from 30 read").await;
    browser.choose("\"id\":6,").await;
    assert_text_stayed_text(browser).await;
    browser.screenshot("queue-search").await;

    browser.fill("Move the matches to", "retry").await;
    browser.fill("Edit each", &format!("del(.note){ENTER}")).await;
    browser.until_shown("Dry run: 10 of 30 would move from stuck to retry").await;
    assert_eq!(fleet.amqp.depth("retry").await, 0);
    browser.screenshot("queue-move").await;
    browser.choose("Move 10 messages").await;
    browser.until_shown("Moved 10 messages").await;
    let moved = fleet.amqp.drain("retry").await;
    let bodies = Vec::from_iter(moved.iter().map(|own| str::from_utf8(&own.data).unwrap()));
    assert_eq!(
        bodies,
        Vec::from_iter((3..=30).step_by(3).map(|id| format!(r#"{{"id":{id},"region":"us"}}"#)))
    );
    assert_ids(
        &fleet.amqp.drain_ids("stuck").await,
        (1..=30u64).filter(|id| !id.is_multiple_of(3)),
    );
}

async fn letters_in_a_queue(fleet: &Fleet, browser: &Browser) {
    fleet.amqp.publish("store", rows(1..=2)).await;
    fleet.until("returns", "dead_lettered", 2).await;
    browser.choose("Pipelines").await;
    browser.until_shown("1 paused").await;
    browser.choose("returns").await;
    browser.until("document.querySelectorAll('.edge').length == 6").await;
    browser.screenshot("merging").await;
    browser.resize(420, 800).await;
    assert_eq!(browser.eval("document.documentElement.scrollWidth").await, 420);
    browser.screenshot("narrow").await;
    browser.resize(1240, 860).await;

    fleet.amqp.declare_queue("returns.out", QueueKind::Classic).await;
    browser.choose("Dead letters").await;
    browser.until_shown("AMQP cannot peek").await;
    browser.screenshot("letters-in-a-queue").await;
    browser.choose("Read the queue").await;
    browser.until_shown("2 letters with 1 cause").await;
    browser.choose("Replay all").await;
    browser.until_shown("2 letters would be sent").await;
    browser.choose("Replay 2").await;
    browser.until_shown("No dead letters").await;
    assert_ids(&fleet.amqp.drain_ids("returns.out").await, 1..=2);
    assert_ids(&fleet.faucet.ids("returns.jsonl"), 1..=2);
}

async fn other_origins(fleet: &Fleet, browser: &Browser) {
    browser.open(&format!("http://other.test:{}/", fleet.port)).await;
    browser.until_shown("does not answer to the host name").await;
    // A page with no policy of its own, on a name that leads to the same machine.
    browser.open(&format!("http://other.test:{}/healthz", fleet.port)).await;
    for base in [String::new(), format!("http://127.0.0.1:{}", fleet.port)] {
        let headers = json!({"Authorization": format!("Bearer {TOKEN}")});
        let pause = format!(
            "fetch('{base}/api/pipelines/orders/pause', {{method: 'POST', headers: {headers}}}).then(answer => answer.ok, () => false)"
        );
        assert_eq!(browser.eval(&pause).await, false);
    }
    assert_eq!(fleet.status("orders").await["state"], "running");
}
