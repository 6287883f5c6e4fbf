//! Every step passes the conformance suite.

use faucet_testkit::conformance::StepFixture;
use faucet_transforms_stateful::BatchConfig;
use serde_json::json;

/// A step, its config, and a row that it fails.
macro_rules! steps {
    ($($kind:ident $config:tt $(fails $row:tt)?;)*) => {
        $(faucet_testkit::step_conformance!(
            $kind,
            StepFixture::named(&faucet_cli::registry(), stringify!($kind), json!($config))
                $(.refusing(json!($row)))?
        );)*

        #[test]
        fn no_step_is_left_out() {
            let known = Vec::from_iter(faucet_cli::registry().transforms.iter().map(|it| it.name));
            assert_eq!(known, [$(stringify!($kind)),*]);
        }
    };
}

const CUSTOMERS: &str =
    concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/transforms/customers.csv");

steps! {
    batch {"count": 7, "max_bytes": 1000};
    cast {"fields": {"extra.n": "int"}} fails {"extra": {"n": "many"}};
    dedupe {"key": "id"} fails {"id": null};
    drop {"fields": ["extra"]};
    explode {"path": "list", "on_missing": "error"} fails {"list": []};
    filter {"path": "id", "op": "gt", "value": 0} fails {"id": "text"};
    flatten {} fails {"a": {"b": 1}, "a__b": 2};
    hash {"fields": ["extra.n"]};
    jq {"program": ".extra.n |= tonumber"} fails {"extra": {"n": "many"}};
    json_encode {"fields": ["extra"]};
    json_parse {"fields": ["extra.n"]} fails {"extra": {"n": "{"}};
    keys_case {"mode": "snake"} fails {"aB": 1, "a_b": 2};
    lookup {"key": "id", "into": "extra", "on_missing": "null", "from": {"type": "file", "config": {"path": CUSTOMERS, "key": "id"}}} fails {"id": [1]};
    project {"fields": {"id": {"type": "int"}, "text": {}}} fails {"id": "many"};
    redact {"fields": ["extra.n"]};
    rename_field {"fields": {"extra": "more"}} fails {"extra": 1, "more": 2};
    select {"fields": ["id", "text"]};
    set {"values": {"label": "n{{ extra.n }}"}} fails {"extra": {}};
    validate {"schema": {"required": ["id"]}} fails {"no": "id"};
}

faucet_testkit::step_conformance!(default_batch, StepFixture::new(BatchConfig::default()));
