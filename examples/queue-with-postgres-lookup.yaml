# Adds each order's customer from Postgres, and passes an order on only once, also across restarts.
version: 1
name: enrich-orders
pipeline:
  source: {type: rabbitmq, config: {url: "${env:AMQP_URL}", queue: orders}}
  transforms:
    - {type: dedupe, config: {key: "@message_id", window_secs: 86400}}
    - type: lookup
      config:
        key: customer_id
        into: customer
        from:
          type: postgres
          config: {connection_url: "${env:DATABASE_URL}", table_name: customers, key: id}
  sink: {type: rabbitmq, config: {url: "${env:AMQP_URL}", routing_key: orders.enriched}}
  dlq: {sink: {type: file, config: {path: dead.jsonl}}}
  state: {type: file, config: {path: .faucet}}
