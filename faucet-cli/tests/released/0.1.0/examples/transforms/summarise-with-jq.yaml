# Computes new values with jq.
version: 1
name: summarise-with-jq
pipeline:
  source: {type: file, config: {path: orders.jsonl}}
  transforms:
    - type: jq
      config:
        program: |
          select(.status != "cancelled")
          | {orderId, total, pieces: ([.items[].count] | add), large: (.total > 100), line: $meta.line}
  sink: {type: stdout}
