//! The sink's keys that shape messages.

use faucet_testkit::{assert_ids, ids_of};
use serde_json::json;

use crate::{Lab, parsed, pipeline, with_dlq};

#[tokio::test]
async fn fields_and_the_batch_become_application_properties_in_sorted_order() {
    let lab = Lab::new().await;
    let input = lab.input([
        r#"{"id":1,"rank":10,"name":"a","blob":"aGk="}"#,
        r#"{"id":2,"rank":9.50,"name":null,"blob":"aGk="}"#,
    ]);
    let sink = json!({
        "create": true, "sort_by": ["rank"], "header_fields": ["rank", "name"], "batch_headers": true,
        "value_field": "blob", "value_format": "raw",
    });
    lab.run(&pipeline(input, lab.stream(sink))).await.assert_success();
    let read =
        parsed(&lab.read(json!({"include_metadata": true, "value_format": "plaintext"})).await);
    let time = &read[0]["application_properties"]["faucet_time"];
    assert!(time.as_u64() > Some(1_700_000_000_000));
    for (row, (rank, name)) in read.iter().zip([("9.50", "null"), ("10", "\"a\"")]) {
        let expected = json!({"rank": rank, "name": name, "faucet_time": time, "faucet_diff": 1});
        assert_eq!((&row["data"], &row["application_properties"]), (&json!("hi"), &expected));
    }
}

#[tokio::test]
async fn only_the_row_too_large_for_a_frame_fails() {
    for sub_entry_size in [1, 10] {
        let lab = Lab::new().await;
        let sizes = [400_000, 400_000, 1 << 20, 1_048_000, 10, 400_000];
        let input = lab.input(
            sizes.iter().zip(1..).map(|(size, id)| json!({"id": id, "text": "x".repeat(*size)})),
        );
        let sink = lab.stream(json!({"create": true, "sub_entry_size": sub_entry_size}));
        lab.run(&with_dlq(pipeline(input, sink))).await.assert_exit(0, "stream.frame_max");
        assert_ids(&ids_of(lab.read(json!({})).await), [1, 2, 4, 5, 6]);
        assert_ids(&lab.faucet.ids("dead.jsonl"), [3]);
    }
}

#[tokio::test]
async fn bodies_are_encoded_and_compressed_as_their_labels_then_say() {
    let lab = Lab::new().await;
    lab.write(json!({"create": true, "value_format": "msgpack", "compression": "zstd"}), 1..=3)
        .await;
    assert_ids(&lab.ids(json!({})).await, 1..=3);
    let read = parsed(&lab.read(json!({"include_metadata": true})).await);
    assert_eq!(
        [&read[2]["content_type"], &read[2]["content_encoding"]],
        ["application/x-msgpack", "zstd"]
    );
}
