//! `move`, `copy`, `delete` and `restore` take exactly the matches, and keep them as they were.

use std::io::{Read, Write};

use faucet_testkit::lapin::BasicProperties;
use faucet_testkit::lapin::types::{AMQPValue, FieldTable};
use faucet_testkit::rabbitmq::table;
use faucet_testkit::{Node, QueueKind, Vhost, assert_ids, ids_of};
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use serde_json::json;

use super::{KINDS, Rig, TENANT_A, essence, is_a, object, order, size};
use crate::assert_printed;

fn typed_properties() -> BasicProperties {
    let mut headers = FieldTable::default();
    headers.insert("small".into(), AMQPValue::ShortInt(4));
    BasicProperties::default()
        .with_correlation_id("c".into())
        .with_timestamp(7)
        .with_headers(headers)
}

#[tokio::test]
async fn move_takes_exactly_the_matches() {
    for kind in KINDS {
        let (rig, count) = (Rig::fragile(kind).await, size(3000, 200_000));
        rig.fill(count).await;
        let moving = ["--to", "out", "--where", TENANT_A, "--output", "json"];
        let first = object(&rig.run("move", &[&moving[..], &["--limit", "10"]].concat()).await);
        assert_eq!(first["delivered"], 10);
        let rest = object(&rig.run("move", &moving).await);
        let counts = ["read", "delivered", "left"].map(|key| &rest[key]);
        assert_eq!(counts, [count - 10, count / 3 - 10, count - count / 3]);
        assert_ids(&rig.amqp.drain_ids("out").await, (1..=count).filter(is_a));
        assert_ids(&rig.amqp.drain_ids("in").await, (1..=count).filter(|id| !is_a(id)));
    }
}

#[tokio::test]
async fn what_cannot_be_judged_stays_and_is_counted() {
    for kind in KINDS {
        let rig = Rig::fragile(kind).await;
        let bodies: [&[u8]; 5] = [
            br#"{"tenant":"ab"}"#,
            b"\xff\0",
            br#"{"tenant":7}"#,
            b"{broken",
            br#"{"tenant":"b"}"#,
        ];
        rig.amqp.publish("in", bodies).await;
        let moving =
            async |condition| rig.run("move", &["--to", "out", "--where", condition]).await;
        moving(".tenant ==").await.assert_exit(2, "--where: not valid jq");
        moving(r#".tennant != "a""#)
            .await
            .assert_exit(0, "did you mean .tenant?")
            .assert_exit(0, "0 moved, 5 could not be judged");
        moving(r#".tenant = "a""#)
            .await
            .assert_exit(0, "not true or false")
            .assert_exit(0, "0 moved, 5 could not");
        let run = moving(r#".tenant | startswith("a")"#).await;
        run.assert_exit(0, "5 read, 1 matched, 1 moved, 3 could not be judged, 4 left");
        let drained = async |queue| {
            Vec::from_iter(rig.amqp.drain(queue).await.into_iter().map(|own| own.data))
        };
        assert_eq!(drained("out").await, bodies[..1]);
        assert_eq!(drained("in").await, bodies[1..]);
    }
}

#[tokio::test]
async fn edit_keeps_the_codec_and_a_dry_run_shows_it_as_a_diff() {
    for kind in KINDS {
        let rig = Rig::fragile(kind).await;
        let mut gzip = GzEncoder::new(Vec::new(), flate2::Compression::fast());
        gzip.write_all(br#"{"n":1,"price":1.10}"#).unwrap();
        let zipped = typed_properties().with_content_encoding("gzip".into());
        let packed = typed_properties().with_content_type("application/msgpack".into());
        let messages = [
            (gzip.finish().unwrap(), zipped.clone()),
            (br#"{"n":"x"}"#.to_vec(), typed_properties()),
            (b"\x81\xa1n\x05".to_vec(), packed.clone()),
        ];
        rig.amqp.publish_with("", "in", messages).await;
        let editing = ["--to", "out", "--edit", ".n += 1"];
        let dry = rig.run("move", &[&editing[..], &["--dry-run"]].concat()).await;
        dry.assert_exit(0, "3 read, 2 would be moved, 1 could not be judged, 1 would be left");
        assert_printed(
            &dry,
            &["message 1 would go to out", "-  \"n\": 1\n+  \"n\": 2\n   \"price\": 1.10"],
        );
        assert_eq!(rig.amqp.depth("out").await, 0);

        rig.run("move", &editing).await.assert_exit(0, "1 left in queue \"in\": --edit failed");
        let moved = essence(rig.amqp.drain("out").await);
        let mut text = String::new();
        GzDecoder::new(&moved[0].0[..]).read_to_string(&mut text).unwrap();
        assert_eq!((&*text, &moved[0].2), (r#"{"n":2,"price":1.10}"#, &zipped));
        assert_eq!(moved[1..], [(b"\x81\xa1n\x06".to_vec(), "in".to_owned(), packed)]);
        assert_eq!(rig.amqp.drain("in").await[0].data, br#"{"n":"x"}"#);
    }
}

#[tokio::test]
async fn moved_message_keeps_a_key_that_names_another_queue() {
    let (rig, there) = (Rig::fragile(QueueKind::Classic).await, Vhost::fresh().await);
    let amqp = there.client().await;
    for queue in ["in", "other"] {
        amqp.declare_queue(queue, QueueKind::Quorum).await;
    }
    rig.amqp.bind("in", "amq.fanout", "").await;
    let keys = ["other", "eu", "", "in"];
    for key in keys {
        rig.amqp.publish_with("amq.fanout", key, [(key, typed_properties())]).await;
    }
    rig.run("copy", &["--to", "in", "--to-url", &there.url()]).await.assert_exit(0, "4 copied");
    let expected = keys.map(|key| (key.as_bytes().to_vec(), key.to_owned(), typed_properties()));
    assert_eq!(essence(amqp.drain("in").await), expected);

    // One who may make no exchange keeps every key that is safe in the default one.
    let (node, user) = (Node::shared().await, format!("mover-{}", there.name));
    node.add_user(&user, "secret").await;
    node.set_permissions(&user, &there.name, ["^$", ".*", ".*"]).await;
    let url = there.url().replace("guest:guest", &format!("{user}:secret"));
    rig.run("move", &["--to", "in", "--to-url", &url])
        .await
        .assert_exit(0, "had the key \"other\"");
    let keys: Vec<_> = essence(amqp.drain("in").await).into_iter().map(|(_, key, _)| key).collect();
    assert_eq!(keys, ["in", "eu", "", "in"]);
    assert!(amqp.drain("other").await.is_empty());
}

#[tokio::test]
async fn move_does_not_make_its_destination_drop_messages() {
    let rig = Rig::fragile(QueueKind::Quorum).await;
    rig.fill(30).await;
    rig.amqp.declare_queue_with("short", QueueKind::Quorum, json!({"x-max-length": 10})).await;
    rig.run("move", &["--to", "short"]).await.assert_exit(1, "had room for only 10");
    let small = json!({"x-max-length-bytes": 50});
    rig.amqp.declare_queue_with("small", QueueKind::Classic, small).await;
    let dry = rig.run("move", &["--to", "small", "--dry-run"]).await;
    dry.assert_exit(0, "drops its oldest messages past its x-max-length-bytes");
    rig.run("move", &["--to", "absent"]).await.assert_exit(1, "\"absent\" does not exist");
    rig.run("move", &["--to", "in"])
        .await
        .assert_exit(2, "--to names the queue that is being read");
    assert_ids(&rig.amqp.drain_ids("short").await, 1..=10);
    assert_ids(&rig.amqp.drain_ids("in").await, 11..=30);
}

#[tokio::test]
async fn backup_and_restore_give_the_same_messages_and_leave_the_queue() {
    for kind in KINDS {
        let rig = Rig::fragile(kind).await;
        let bodies = [b"\xff\0".to_vec(), Vec::new(), vec![b'x'; 300_000]];
        let bodies: Vec<_> =
            bodies.into_iter().chain((1..=200).map(|id| order(id).into())).collect();
        rig.amqp.publish_with("", "in", bodies.iter().map(|body| (body, typed_properties()))).await;
        let sent: Vec<_> =
            bodies.into_iter().map(|body| (body, "in".to_owned(), typed_properties())).collect();

        let script =
            include_str!("../../../../examples/rabbitmq/backup.sh").replace("orders", "in");
        rig.faucet.shell(&script).wait().await.assert_exit(0, "203 copied");
        rig.run("copy", &["--to-file", "in.backup.zst"])
            .await
            .assert_exit(2, "may be an older backup");
        assert_eq!(essence(rig.amqp.drain("in").await), sent);
        rig.run("restore", &["--from-file", "in.backup.zst", "--dry-run"])
            .await
            .assert_exit(0, "203 would be restored");
        rig.run("restore", &["--from-file", "in.backup.zst"]).await.assert_exit(0, "203 restored");
        assert_eq!(essence(rig.amqp.drain("in").await), sent);
    }
}

#[tokio::test]
async fn delete_takes_only_what_is_saved() {
    for kind in KINDS {
        let rig = Rig::fragile(kind).await;
        rig.fill(90).await;
        let deleting =
            async |file| rig.run("delete", &["--where", TENANT_A, "--save-to", file]).await;
        rig.run("delete", &["--save-to", "saved.jsonl"]).await.assert_exit(2, "--where");
        deleting("-").await.assert_exit(2, "not a file that can be synced");
        rig.faucet.write("file", "");
        deleting("file/saved.jsonl").await.assert_exit(1, "file/saved.jsonl");
        deleting("saved.jsonl").await.assert_exit(0, "30 saved and deleted, 60 left");
        assert_ids(&rig.amqp.drain_ids("in").await, (1..=90).filter(|id| !is_a(id)));
        rig.run("restore", &["--from-file", "saved.jsonl"]).await.assert_success();
        assert_ids(&rig.amqp.drain_ids("in").await, (1..=90).filter(is_a));
    }
}

#[tokio::test]
async fn redrive_takes_a_condition_and_an_edit() {
    for kind in KINDS {
        let rig = Rig::fragile(kind).await;
        let died =
            BasicProperties::default().with_headers(table(&json!({"x-death": [{"queue": "out"}]})));
        rig.amqp.publish_with("", "in", (1..=30).map(|id| (order(id), died.clone()))).await;
        let redrive = ["redrive", "--queue", "in", "--where", TENANT_A, "--edit", ".id += 100"];
        let dry = rig.faucet.exec(&[&redrive[..], &["--dry-run"]].concat()).await;
        assert_printed(
            dry.assert_exit(0, "10 would be delivered"),
            &["message 3 would go to out", "+  \"id\": 103"],
        );
        rig.faucet
            .exec(&redrive)
            .await
            .assert_exit(0, "30 read, 10 matched, 10 delivered, 20 left");
        let back = rig.amqp.drain("out").await;
        assert_ids(&ids_of(back.iter().map(|message| &message.data)), (103..=130).step_by(3));
        assert_ids(&rig.amqp.drain_ids("in").await, (1..=30).filter(|id| !is_a(id)));
    }
}

#[tokio::test]
async fn mistyped_name_takes_nothing_wherever_it_is() {
    let rig = Rig::fragile(QueueKind::Classic).await;
    let headers = json!({"tenant": "a", "x-region": "eu", "x-death": [{"reason": "expired"}]});
    let body = r#"{"id":1,"user":{"name":"$meta.x"},"items":[{"price":2}],"orderId":7}"#;
    let properties = BasicProperties::default().with_headers(table(&headers));
    rig.amqp.publish_with("", "in", [(body, properties)]).await;
    for (condition, code, said) in [
        (r#".user.nmae != "x""#, 0, "did you mean .user.name?"),
        (r#".User != null | not"#, 0, "did you mean .user?"),
        (r#".routing_key != "x""#, 0, "did you mean $meta.routing_key?"),
        (r#"$meta.headers.tennant != "x""#, 0, "did you mean $meta.headers.tenant?"),
        (r#"$meta.routingkey != "x""#, 2, "did you mean $meta.routing_key?"),
        (r#"$meta.tenant != "x""#, 2, "write $meta.headers.tenant"),
        (r#"$meta["routingkey"] != "x""#, 2, "did you mean $meta.routing_key?"),
        (r#"$meta.headers["x-regoin"] != "eu""#, 0, r#"mean $meta.headers["x-region"]?"#),
        (r#"$meta.headers.region != "eu""#, 0, r#"mean $meta.headers["x-region"]?"#),
        (r#"$meta.headers["x-death"][0].reasn != "expired""#, 0, r#"["x-death"][].reason?"#),
        (r#".tenant != "a""#, 0, "did you mean $meta.headers.tenant?"),
        ("$meta.headers.id != 1", 0, "did you mean .id?"),
        (r#".user | .nmae != "x""#, 0, "did you mean .user.name?"),
        (r#".user | has("nmae") | not"#, 0, "did you mean .user.name?"),
        (".items[0].prise != 2", 0, "did you mean .items[].price?"),
        ("all(.items[]; .prise < 1)", 0, "did you mean .items[].price?"),
        ("length > 0 and .usr == null", 0, "did you mean .user?"),
        (".absent == 1", 0, ".absent, which no message that was read has"),
    ] {
        rig.run("move", &["--to", "out", "--where", condition]).await.assert_exit(code, said);
    }
    let meant = r#".user.name == "$meta.x" and .absent == null and (.order_id // .orderId) == 7
        and getpath(["usr"]) == null"#;
    rig.run("move", &["--to", "out", "--where", meant]).await.assert_exit(0, "1 moved");
    assert_ids(&rig.amqp.drain_ids("out").await, [1]);
}

#[tokio::test]
async fn edit_that_would_ruin_a_body_leaves_it() {
    let rig = Rig::fragile(QueueKind::Classic).await;
    let bodies: [&[u8]; 3] = [br#"{"n":1,"data":"a"}"#, b"\xff\0", b"text"];
    rig.amqp.publish("in", bodies).await;
    let editing = async |edit| rig.run("move", &["--to", "out", "--edit", edit]).await;
    for slip in [".n == 2", ".n + 1", ".n | tostring", r#".data == "b""#] {
        let run = editing(slip).await;
        run.assert_exit(0, "in place of the whole body").assert_exit(0, "0 moved, 3 could not");
    }
    editing(".data |= ascii_upcase").await.assert_exit(0, "cannot change a binary body");
    let drained =
        async |queue| Vec::from_iter(rig.amqp.drain(queue).await.into_iter().map(|own| own.data));
    assert_eq!(drained("out").await, [&br#"{"n":1,"data":"A"}"#[..], b"TEXT"]);
    assert_eq!(drained("in").await, bodies[1..2]);
}

#[tokio::test]
async fn backup_keeps_routing_keys_under_the_very_name_that_was_given() {
    let rig = Rig::fragile(QueueKind::Quorum).await;
    rig.run("copy", &["--to-file", "none.zst"]).await.assert_exit(0, "0 copied");
    rig.run("restore", &["--from-file", "none.zst"]).await.assert_exit(0, "0 restored");

    rig.amqp.bind("in", "amq.fanout", "").await;
    let keys = ["out", "eu", ""];
    for key in keys {
        rig.amqp.publish_with("amq.fanout", key, [(key, typed_properties())]).await;
    }
    for parts in ["in-{date}.zst", "in-{part}.zst"] {
        rig.run("copy", &["--to-file", parts]).await.assert_exit(2, "name one file on disk");
    }
    let file = "in[1].jsonl";
    rig.run("copy", &["--to-file", file]).await.assert_exit(0, "3 copied");
    assert_eq!(rig.amqp.drain("in").await.len(), 3);
    rig.run("restore", &["--from-file", file, "--limit", "0"]).await.assert_exit(0, "0 restored");
    rig.run("restore", &["--from-file", file]).await.assert_exit(0, "3 restored");
    let sent = keys.map(|key| (key.as_bytes().to_vec(), key.to_owned(), typed_properties()));
    assert_eq!(essence(rig.amqp.drain("in").await), sent);
    assert!(rig.amqp.drain("out").await.is_empty());
}

#[tokio::test]
async fn what_is_parked_counts_as_the_head_of_its_queue() {
    let rig = Rig::fragile(QueueKind::Quorum).await;
    rig.amqp.declare_queue("in.parked", QueueKind::Quorum).await;
    let died = json!({"x-death": [{"queue": "out"}]});
    let mut parked = died.clone();
    parked["x-faucet-parked"] = json!({"queue": "in", "exchange": "", "routing_key": "eu"});
    for (queue, headers, ids) in [("in.parked", parked, 1..=20), ("in", died, 21..=60)] {
        let properties = BasicProperties::default().with_headers(table(&headers));
        rig.amqp.publish_with("", queue, ids.map(|id| (order(id), properties.clone()))).await;
    }
    let inspection = object(&rig.run("inspect", &["--json"]).await);
    assert_eq!([&inspection["total"], &inspection["origins"][0]["count"]], [60, 60]);
    assert_eq!(inspection["routing_keys"][1], json!({"value": "eu", "count": 20}));
    rig.run("copy", &["--to-file", "all.jsonl"]).await.assert_exit(0, "60 copied");
    assert_eq!(rig.faucet.lines("all.jsonl").len(), 60);

    rig.run("move", &["--to", "out", "--where", TENANT_A])
        .await
        .assert_exit(0, "20 moved, 40 left");
    assert_ids(&rig.amqp.drain_ids("out").await, (1..=60).filter(is_a));
    rig.faucet.exec(&["redrive", "--queue", "in", "--limit", "3"]).await.assert_success();
    rig.faucet.exec(&["redrive", "--queue", "in"]).await.assert_exit(0, "37 delivered");
    assert_ids(&rig.amqp.drain_ids("out").await, (1..=60).filter(|id| !is_a(id)));
    assert!(rig.amqp.drain("in.parked").await.is_empty() && rig.amqp.drain("in").await.is_empty());
}
