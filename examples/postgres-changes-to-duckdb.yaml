# Mirrors two Postgres tables in a DuckDB file: their rows first, and then every change.
# It creates the slot faucet_shop, which must be dropped when the pipeline is retired.
version: 1
name: shop
pipeline:
  source:
    type: postgres_cdc
    config:
      connection_url: "${env:POSTGRES_URL:-postgres://postgres@localhost:5432/postgres}"
      tables: [orders, customers]
  outputs:
    orders:
      type: duckdb
      config: {database: shop.duckdb, table_name: orders, column_mapping: changes}
      when: {path: table, op: eq, value: orders}
    customers:
      type: duckdb
      config: {database: shop.duckdb, table_name: customers, column_mapping: changes}
      when: {path: table, op: eq, value: customers}
