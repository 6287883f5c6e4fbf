# Prints what passes through an exchange, from a queue that goes when faucet does.
version: 1
name: tap
pipeline:
  source:
    type: rabbitmq
    config:
      url: "${env:AMQP_URL:-amqp://127.0.0.1}"
      queue: faucet.tap
      exclusive: true
      bindings: [{exchange: amq.topic, routing_key: "#"}]
      include_metadata: true
  sink: {type: stdout}
