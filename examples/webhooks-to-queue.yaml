# Takes signed webhooks into a queue. A sender gets 200 only once the broker has its message.
version: 1
name: webhooks-to-queue
pipeline:
  source:
    type: http
    config:
      listen: 127.0.0.1:8080
      path: /hooks/github
      auth:
        type: hmac_sha256
        config: {secret: "${env:WEBHOOK_SECRET}", header: X-Hub-Signature-256}
  sink:
    type: rabbitmq
    config:
      url: ${env:AMQP_URL}
      exchange: amq.topic
      routing_key: "github.{{ @headers.x-github-event }}"
