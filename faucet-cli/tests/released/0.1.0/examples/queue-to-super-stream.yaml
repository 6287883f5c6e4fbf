# Keeps a queue's messages in a super stream. Those with one routing key stay in order.
version: 1
name: queue-to-super-stream
pipeline:
  source:
    type: rabbitmq
    config:
      url: "${env:AMQP_URL:-amqp://127.0.0.1:5672/}"
      queue: orders
  sink:
    type: rabbitmq_stream
    config:
      url: "${env:STREAM_URL:-rabbitmq-stream://127.0.0.1:5552/}"
      super_stream: order-history
      partition_key: "@routing_key"
      create: {partitions: 4, max_length_bytes: 20000000000}
  dlq:
    sink: {type: file, config: {path: dead.jsonl}}
