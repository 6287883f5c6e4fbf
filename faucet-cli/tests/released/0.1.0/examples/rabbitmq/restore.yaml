# Publishes the archive that backup.yaml wrote. With state, a rerun goes on where it stopped.
version: 1
name: restore
pipeline:
  source: {type: file, config: {path: orders.backup.zst, format: messages}}
  sink:
    type: rabbitmq
    config: {url: "${env:AMQP_URL:-amqp://127.0.0.1}", routing_key: orders}
  state: {type: file, config: {path: .faucet}}
