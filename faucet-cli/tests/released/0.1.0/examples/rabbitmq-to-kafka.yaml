# Each queue goes to its own topic, with its messages' properties as rabbitmq.* headers.
# Needs the feature sink-kafka.
version: 1
name: rabbitmq-to-kafka
pipeline:
  source:
    type: rabbitmq
    config:
      url: "${env:AMQP_URL:-amqp://localhost}"
      queues: [orders, refunds]
  sink:
    type: kafka
    config:
      brokers: "${env:KAFKA_BROKERS:-localhost:9092}"
      topic: "shop.{{ @queue }}"
      # Records with one key share a partition, so each routing key keeps its order.
      key: "{{ @routing_key }}"
      compression: lz4
  dlq:
    sink: {type: file, config: {path: dead.jsonl}}
