# Loads a file into a stream exactly once. Kill it and run it again as often as you like.
version: 1
name: file-to-stream-once
pipeline:
  source:
    type: file
    config: {path: orders.jsonl}
  sink:
    type: rabbitmq_stream
    config:
      url: "${env:STREAM_URL:-rabbitmq-stream://127.0.0.1:5552/}"
      stream: orders
      create: {max_age_secs: 604800}
      deduplicate: true
      producer_name: order-loader
  dlq:
    sink: {type: file, config: {path: dead.jsonl}}
  state: {type: file, config: {path: .faucet}}
