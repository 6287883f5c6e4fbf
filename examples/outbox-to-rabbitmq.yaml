# Publishes the rows of an outbox table, each under the routing key in its column `topic`.
# Run it on two machines, and one takes over when the other goes.
version: 1
name: outbox
pipeline:
  source:
    type: postgres_outbox
    config:
      connection_url: "${env:POSTGRES_URL:-postgres://postgres@localhost:5432/postgres}"
      table_name: outbox
  sink:
    type: rabbitmq
    config:
      url: "${env:AMQP_URL:-amqp://guest:guest@localhost:5672/}"
      exchange: events
      exchange_kind: topic
      routing_key: "{{ @row.topic }}"
  dlq:
    sink: {type: file, config: {path: dead.jsonl}}
