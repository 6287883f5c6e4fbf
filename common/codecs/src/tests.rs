use faucet_core::codec::{AvroSchema, Codec, ProtobufSchema, SchemaSpec};
use faucet_core::json::Json;
use faucet_testkit::PythonPeer;
use proptest::prelude::*;
use serde_json::{Value, json};

fn codecs() -> [Box<dyn Codec>; 2] {
    let (file, message) = (PythonPeer::file("order.proto"), "shop.Order".to_owned());
    let avro =
        AvroSchema { schema_file: Some(PythonPeer::file("order.avsc")), ..Default::default() };
    [SchemaSpec::Protobuf(ProtobufSchema { file, message }), SchemaSpec::Avro(avro)]
        .map(|spec| crate::load(&spec).unwrap())
}

fn orders() -> [Value; 2] {
    let order = json!({"id": 1, "big": i64::MIN, "card": "4111", "status": "PAID", "amount": 2.5, "items": [{"sku": "a", "count": -1}], "labels": {"7": "b"}});
    let mut orders = [order.clone(), order];
    orders[0]["email"] = "a@b".into();
    orders[1]["placed"] = 1.into();
    orders
}

fn encode(codec: &dyn Codec, value: &Value) -> Result<Vec<u8>, String> {
    codec.encode(Json::trusted(value.to_string().as_bytes()), None)
}

#[test]
fn damaged_body_gives_an_error_or_json_that_encodes_to_the_same() {
    for (codec, order) in codecs().iter().zip(orders()) {
        let sound = encode(&**codec, &order).unwrap();
        let damage = proptest::collection::vec((0..sound.len(), any::<u8>()), 0..3);
        let mut runner = proptest::test_runner::TestRunner::new(faucet_testkit::seeded(2000));
        let run = runner.run(&damage, |damage| {
            let mut body = sound.clone();
            damage.into_iter().for_each(|(at, byte)| body[at] = byte);
            if let Ok(json) = codec.decode(&body, 1 << 20) {
                let again = codec.encode(Json::parse(&json).unwrap(), None).unwrap();
                prop_assert_eq!(codec.decode(&again, 1 << 20).unwrap(), json);
            }
            Ok(())
        });
        run.unwrap();
    }
}

#[test]
fn value_that_would_be_changed_or_dropped_is_refused_by_its_place() {
    for (at, (codec, order)) in codecs().iter().zip(orders()).enumerate() {
        let own = [
            (json!({"account": 4111}), "\"account\" cannot be set beside \"email\""),
            (json!({"amount": 4111.001}), "\"amount\" is a number, where"),
        ];
        let shared = [
            (json!({"big": u64::MAX}), "\"big\" is a number, where"),
            (json!({"id": 4111.5}), "\"id\" is a number, where"),
            (json!({"status": "4111"}), "\"status\" is text, where"),
            (
                json!({"items": [{"sku": "a", "count": 1, "size": 4111}]}),
                "\"items.0.size\" is not in the schema",
            ),
        ];
        for (change, problem) in shared.iter().chain([&own[at]]) {
            let mut order = order.clone();
            order.as_object_mut().unwrap().extend(change.as_object().unwrap().clone());
            let error = encode(&**codec, &order).unwrap_err();
            assert!(error.contains(problem) && !error.contains("4111"), "{error}");
        }
        assert!(
            codec
                .decode(&encode(&**codec, &order).unwrap(), 10)
                .unwrap_err()
                .message
                .contains("expands past")
        );
    }
}
