use super::*;

fn translated(extra: &str, registry: Option<&str>, files: Files) -> Result<Translation, String> {
    let text =
        format!("name=n\nconnector.class={CLASS}\nkafka.topic=t\nrabbitmq.queue=a, b ,c\n{extra}");
    let cluster = Cluster {
        brokers: "k:9092".to_owned(),
        schema_registry_url: registry.map(Secret::new),
        avro_length_prefix: false,
    };
    translate(&Settings::parse(text.as_bytes()).unwrap(), &cluster, files)
        .map_err(|errors| errors.join("\n"))
}

fn config(node: &str, extra: &str, registry: Option<&str>) -> Value {
    translated(extra, registry, Files::Allowed).unwrap().document["pipeline"][node]["config"].take()
}

#[test]
fn tasks_max_is_a_most_when_dedicated_and_exact_when_shared() {
    let tasks = |extra| translated(extra, None, Files::Allowed).unwrap().tasks;
    assert_eq!(tasks("tasks.max=2"), [vec!["a", "c"], vec!["b"]]);
    assert_eq!(tasks("tasks.max=9"), [["a"], ["b"], ["c"]]);
    assert_eq!(tasks("tasks.max=4\nrabbitmq.queue.consumer.mode=shared"), [["a", "b", "c"]; 4]);
}

#[test]
fn value_is_avro_only_by_its_converter_or_with_a_registry_and_no_converter() {
    let sink = |extra, registry| {
        let sink = config("sink", extra, registry);
        [&sink["value_format"], &sink["schema_registry_url"]]
            .map(|value| value.as_str().map(str::to_owned))
    };
    let avro = |url: &str| [Some("avro_bytes".to_owned()), Some(url.to_owned())];
    assert_eq!(sink("", None), [None, None]);
    assert_eq!(sink("", Some("http://r")), avro("http://r"));
    assert_eq!(sink("value.converter=ByteArrayConverter", Some("http://r")), [None, None]);
    let own = "value.converter=AvroConverter\nvalue.converter.schema.registry.url=http://own";
    assert_eq!(sink(own, Some("http://r")), avro("http://own"));
}

#[test]
fn java_stores_become_pem_files_but_never_from_a_post() {
    let keys = "rabbitmq.security.protocol=SSL\nrabbitmq.https.ssl.truststore.location=/s/trust.jks\n\
        rabbitmq.https.ssl.keystore.location=/s/me\nrabbitmq.https.ssl.keystore.type=PEM";
    let expected = json!({"enabled": true, "ca_cert_path": "/s/trust.pem", "client_cert_path": "/s/me", "client_key_path": "/s/me"});
    assert_eq!(config("source", keys, None)["tls"], expected);
    let refusal = translated(keys, None, Files::Refused).err().unwrap();
    assert_eq!(refusal.matches("cannot name a file").count(), 2, "{refusal}");
}

#[test]
fn key_that_would_change_the_data_is_refused_by_name() {
    for (key, value) in [
        ("transforms", "unwrap"),
        ("value.converter", "org.apache.kafka.connect.json.JsonConverter"),
        ("value.converter", "AvroConverter"),
        (
            "value.converter.value.subject.name.strategy",
            "io.confluent.kafka.serializers.subject.RecordNameStrategy",
        ),
        ("producer.override.ssl.ca.location", "/etc/passwd"),
        ("connector.class", "FileStreamSource"),
        ("kafka.topic", "{{ tenant }}"),
        ("rabbitmq.queue", ","),
        ("rabbitmq.queue.topic.map", "a:t"),
        ("rabbitmq.queue.failure.tolerance", "ignore"),
        ("rabbitmq.prot", "5672"),
        ("tasks.max", "0"),
    ] {
        let refusal = translated(&format!("{key}={value}"), None, Files::Allowed).err().expect(key);
        assert!(refusal.starts_with(&format!("{key}: ")), "{refusal}");
    }
}

#[test]
fn key_of_connects_own_machinery_is_noted() {
    let notes =
        translated("confluent.topic.replication.factor=1", None, Files::Refused).unwrap().notes;
    assert_eq!(notes, ["confluent.topic.replication.factor: it has no effect here"]);
}
