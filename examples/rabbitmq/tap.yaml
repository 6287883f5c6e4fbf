# Prints what passes through an exchange, from a queue that goes when faucet does.
# While it runs, its binding makes every key of the exchange routable. So other publishers get no
# returns, and an alternate exchange gets nothing: a message that only the tap takes is not kept.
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
