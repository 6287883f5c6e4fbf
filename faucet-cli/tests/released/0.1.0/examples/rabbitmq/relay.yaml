# Moves messages from a queue to an exchange, byte for byte and under their own routing keys.
version: 1
name: relay
pipeline:
  source:
    type: rabbitmq
    config: {url: "${env:AMQP_URL:-amqp://127.0.0.1}", queue: orders}
  sink:
    type: rabbitmq
    config: {url: "${env:TARGET_AMQP_URL:-amqp://127.0.0.1}", exchange: billing, exchange_kind: topic}
  dlq:
    sink: {type: file, config: {path: dead.jsonl}}
resilience:
  poison: {max_row_attempts: 3}
observability:
  prometheus: {listen: "127.0.0.1:9464"}
