# Keeps new orders, removes a field and says where each came from.
version: 1
name: filter-and-tag
pipeline:
  source: {type: file, config: {path: orders.jsonl}}
  transforms:
    - {type: filter, config: {path: status, op: eq, value: created}}
    - {type: drop, config: {fields: [debug]}}
    - type: set
      config:
        values: {origin: shop, trace.position: "{{ @position }}"}
  sink: {type: stdout}
