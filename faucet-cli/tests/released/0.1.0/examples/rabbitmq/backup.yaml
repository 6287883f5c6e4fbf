# Moves a queue's messages into a lossless archive. restore.yaml puts them back.
version: 1
name: backup
pipeline:
  source:
    type: rabbitmq
    config: {url: "${env:AMQP_URL:-amqp://127.0.0.1}", queue: orders, mode: static}
  sink: {type: file, config: {path: orders.backup.zst, format: messages}}
