# Adds each order's customer from one service, and puts the order to another, in order for each customer.
version: 1
name: queue-to-http
pipeline:
  source:
    type: rabbitmq
    config: {url: "${env:AMQP_URL}", queue: orders}
  transforms:
    - type: lookup
      config:
        key: customer_id
        into: customer
        from: {type: http, config: {url: "https://crm.example.com/customers/{{ key }}"}}
  sink:
    type: http
    config:
      url: "https://shop.example.com/orders/{{ id }}"
      method: PUT
      concurrency: 16
      order_key: customer_id
      requests_per_second: 100
      auth:
        type: oauth2
        config:
          token_url: https://login.example.com/oauth2/token
          client_id: faucet
          client_secret: ${env:CLIENT_SECRET}
          scope: orders.write
  dlq:
    sink: {type: file, config: {path: refused.jsonl}}
