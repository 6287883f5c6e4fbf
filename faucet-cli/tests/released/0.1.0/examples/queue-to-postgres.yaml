# Keeps the latest state of each order in Postgres, with a column for each field.
# A message that is delivered twice leaves one row.
version: 1
name: queue-to-postgres
pipeline:
  source:
    type: rabbitmq
    config:
      url: "${env:AMQP_URL:-amqp://guest:guest@localhost:5672/}"
      queue: orders
  transforms:
    - {type: flatten, config: {separator: _}}
  sink:
    type: postgres
    config:
      connection_url: "${env:POSTGRES_URL:-postgres://postgres@localhost:5432/postgres}"
      table_name: shop.orders
      column_mapping: auto_map
      write_mode: upsert
      key: [id]
  dlq:
    sink: {type: file, config: {path: dead.jsonl}}
