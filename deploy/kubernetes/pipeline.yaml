# Every replica runs this, and the broker deals the queue's messages among them.
version: 1
name: orders
pipeline:
  source:
    type: rabbitmq
    config: {url: "${env:AMQP_URL}", queue: orders}
  sink:
    type: rabbitmq
    config: {url: "${env:AMQP_URL}", exchange: billing}
  # A pod's files go with the pod, so its dead letters belong in a queue.
  dlq:
    sink:
      type: rabbitmq
      config:
        url: "${env:AMQP_URL}"
        routing_key: orders.dead
        declare_queues: [{name: orders.dead, type: quorum}]
resilience:
  poison: {max_row_attempts: 3, action: dlq}
