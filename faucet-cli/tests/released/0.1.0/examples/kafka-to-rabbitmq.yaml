# A topic into a topic exchange. An offset is committed only after RabbitMQ confirms its row.
# Needs the feature source-kafka.
version: 1
name: kafka-to-rabbitmq
pipeline:
  source:
    type: kafka
    config:
      brokers: "${env:KAFKA_BROKERS:-localhost:9092}"
      topics: [shop.orders]
      group_id: kafka-to-rabbitmq
  sink:
    type: rabbitmq
    config:
      url: "${env:AMQP_URL:-amqp://localhost}"
      exchange: shop
      exchange_kind: topic
      routing_key: "orders.{{ region }}"
      properties:
        # The same on a repeat, so that consumers can drop duplicates.
        message_id: "{{ @topic }}:{{ @partition }}:{{ @offset }}"
  dlq:
    sink: {type: file, config: {path: dead.jsonl}}
