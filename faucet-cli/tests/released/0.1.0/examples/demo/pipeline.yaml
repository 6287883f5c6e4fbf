# Publishes each order under its region. One that no queue takes goes to dead.jsonl.
version: 1
name: orders
pipeline:
  source: {type: file, config: {path: orders.jsonl}}
  sink:
    type: rabbitmq
    config:
      url: "${env:AMQP_URL:-amqp://127.0.0.1}"
      exchange: orders
      routing_key_field: region
  dlq:
    sink: {type: file, config: {path: dead.jsonl}}
