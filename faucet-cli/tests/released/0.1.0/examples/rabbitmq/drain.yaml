# Takes what is in a queue now, and appends it to a JSON Lines file with each message's metadata.
version: 1
name: drain
pipeline:
  source:
    type: rabbitmq
    config: {url: "${env:AMQP_URL:-amqp://127.0.0.1}", queue: orders, mode: static, include_metadata: true}
  sink: {type: file, config: {path: orders.jsonl}}
