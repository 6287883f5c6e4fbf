# Start several: they share the partitions, and take over from one that dies.
version: 1
name: super-stream-to-stdout
pipeline:
  source:
    type: rabbitmq_stream
    config:
      url: "${env:STREAM_URL:-rabbitmq-stream://127.0.0.1:5552/}"
      super_stream: order-history
      consumer_name: printers
      single_active_consumer: true
      include_metadata: true
  sink:
    type: stdout
    config: {}
