# Writes the rows of a query to a CSV file, as they come.
version: 1
name: export
pipeline:
  source:
    type: postgres
    config:
      connection_url: "${env:POSTGRES_URL:-postgres://postgres@localhost:5432/postgres}"
      query: SELECT id, total FROM orders ORDER BY id
  sink: {type: file, config: {path: orders.csv}}
