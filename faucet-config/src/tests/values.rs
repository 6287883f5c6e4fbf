//! What a file's text becomes.

use super::*;

#[test]
fn field_type_decides_how_a_scalar_is_read() {
    for password in ["0123", "no", "1.10", "1e3", "true", "0x1F"] {
        let config = format!(
            "{{port: '5672', durable: yes, batch_size: 1_000, routing_key: 1.10, auth: {{type: plain, config: {{password: {password}}}}}}}"
        );
        let sink = given(load(&with_sink(&config)));
        assert_eq!(sink["password"], password);
        assert_eq!(
            json!([sink["port"], sink["durable"], sink["batch_size"], sink["routing_key"]]),
            json!([5672, true, 1000, "1.10"])
        );
    }
}

#[test]
fn free_values_keep_their_digits_and_order() {
    let values = "{z: 1.10, b: 12345678901234567890123, a: 007, q: '5', n: ~, m: {y: -0, x: [1e400, .5]}, t: no}";
    assert_eq!(
        given(load(&with_sink(&format!("{{values: {values}}}"))))["values"],
        r#"z=1.10 b=12345678901234567890123 a="007" q="5" n=null m={"y":-0,"x":[1e400,0.5]} t="no""#
    );
}

#[test]
fn serde_aliases_are_accepted() {
    assert_eq!(given(load(&with_sink("{format: raw}")))["format"], "bytes");
}

#[test]
fn own_keys_win_over_merged_ones_and_the_first_merge_over_the_next() {
    let profiles =
        "x-a: &a {port: 1, path: a}\nx-b: &b {path: b, routing_key: b}\nx-unused: ${env:UNSET}\n";
    let sink = given(load(&(profiles.to_owned() + &with_sink("{port: 2, <<: [*a, *b]}"))));
    assert_eq!(json!([sink["port"], sink["path"], sink["routing_key"]]), json!([2, "a", "b"]));
}

#[test]
fn interpolation_has_each_form() {
    let secret = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&secret, "from file\r\n").unwrap();
    let config = format!(
        r#"{{port: "${{env:PORT}}", batch_size: "${{env:UNSET:-}}", url: "${{file:{}}}", values: "${{vars.map}}",
      routing_key: "${{vars.a}}/${{env:UNSET:-d}}/${{secret:S}}/$${{env:S}}/$5"}}"#,
        secret.path().display()
    );
    let text = with_sink(&config) + "vars: {a: 'x${vars.map.n}', map: {n: 1.50}}\n";
    let sink = given(load_with(&text, &[("PORT", "5673"), ("S", "${env:PORT}")], &[]));
    assert_eq!(sink["routing_key"], "x1.50/d/${env:PORT}/${env:S}/$5");
    assert_eq!(
        json!([sink["port"], sink["batch_size"], sink["url"], sink["values"]]),
        json!([5673, null, "from file", "n=1.50"])
    );
}

#[test]
fn overrides_reach_variables_and_replace_what_cannot_be_resolved() {
    let text = with_sink(r#"{path: "${vars.out}", port: "${env:UNSET}"}"#) + "vars: {out: a}\n";
    let overrides = [
        "vars.out=b",
        "pipeline.sink.config.port=7",
        "pipeline.sink.config.routing_key={{ id }}=${env:X}",
        "pipeline.sink.config.values={list: [1.0]}",
        "pipeline.sink.config.values.list[1]=two",
    ];
    let sink = given(load_with(&text, &[], &overrides));
    assert_eq!(
        json!([sink["path"], sink["port"], sink["routing_key"], sink["values"]]),
        json!(["b", 7, "{{ id }}=${env:X}", r#"list=[1.0,"two"]"#])
    );
}

#[test]
fn document_in_memory_is_not_interpolated() {
    let sink = json!({"type": "probe", "config": {"routing_key": "${env:HOME}"}});
    let document = json!({"pipeline": {"source": {"type": "probe"}, "sink": sink}});
    assert_eq!(given(Loader::new(&registry()).value(&document))["routing_key"], "${env:HOME}");
}

#[test]
fn graph_keeps_its_names_and_order() {
    let text = "pipeline:\n  inputs: {b: {type: probe}, a: {type: probe}}\n  outputs: {z: {type: stdout}, y: {type: probe}}";
    let loaded = load(text).unwrap();
    let inputs = loaded.pipeline.inputs.iter().map(|input| &*input.name);
    let names: Vec<_> =
        inputs.chain(loaded.pipeline.outputs.iter().map(|output| &*output.name)).collect();
    assert_eq!(names, ["b", "a", "z", "y"]);
    assert_eq!((&*loaded.pipeline.name, loaded.writes_stdout), ("p", true));
    assert_eq!(given(Ok(loaded))["path"], "-");
}

#[test]
fn flattened_enum_takes_the_keys_of_its_variant_and_no_other() {
    let file = |config: &str| {
        format!("pipeline: {{source: {{type: moded, config: {config}}}, sink: {{type: probe}}}}")
    };
    assert_eq!(
        load(&file("{size: '3', mode: upsert, key: 01}")).unwrap().warnings[0].message,
        "Some(3) 01"
    );
    assert!(errors(&file("{mode: append, key: id}")).contains("unknown key \"key\""));
}

#[test]
fn offline_load_does_without_a_connector_that_cannot_be_resolved() {
    let (registry, text) = (registry(), with_sink("{url: '${env:UNSET}'}"));
    let loader = Loader::new(&registry).environment(&|_| None);
    assert!(loader.offline().text(Path::new("p"), &text, &[]).is_ok());
    assert!(loader.text(Path::new("p"), &text, &[]).is_err());
}

#[test]
fn printed_config_has_variables_for_passwords_and_loads_as_the_same() {
    let config = json!({
        "url": "amqp://app:s%40cret@host/v", "routing_key": "no ${x}",
        "auth": {"type": "plain", "config": {"password": "hunter2"}},
        "values": {"list": [{"a": 1, "b": [[], "5"]}], "exact": {"$number": "1.10"}},
    });
    let source = json!({"type": "probe", "config": {"url": "amqp://guest:guest@host"}});
    let document =
        json!({"pipeline": {"source": source, "sink": {"type": "probe", "config": config}}});
    let text = crate::to_yaml(&document);
    assert!(
        !text.contains("cret") && !text.contains("hunter2") && text.contains("guest:guest@"),
        "{text}"
    );
    let environment = [("SINK_PASSWORD", "s%40cret"), ("SINK_PASSWORD_2", "hunter2")];
    assert_eq!(
        given(load_with(&text, &environment, &[])),
        given(Loader::new(&registry()).value(&document))
    );
}

#[test]
fn printed_config_hides_a_registry_login() {
    let text =
        crate::to_yaml(&json!({"sink": {"config": {"schema_registry_user_info": "k:hunter2"}}}));
    assert!(text.contains("${env:SINK_PASSWORD}") && !text.contains("hunter2"), "{text}");
}
