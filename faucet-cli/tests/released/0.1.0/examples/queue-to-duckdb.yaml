# Keeps every message of a queue in a DuckDB file, as the columns data, metadata and msg_id.
# It needs a build with the feature sink-duckdb or duckdb-bundled.
version: 1
name: queue-to-duckdb
pipeline:
  source:
    type: rabbitmq
    config:
      url: "${env:AMQP_URL:-amqp://guest:guest@localhost:5672/}"
      queue: events
      # End with the messages that are there now. Leave it out to keep running.
      mode: static
  sink:
    type: duckdb
    config: {database: events.duckdb, table_name: raw.events}
  dlq:
    sink: {type: file, config: {path: dead.jsonl}}
