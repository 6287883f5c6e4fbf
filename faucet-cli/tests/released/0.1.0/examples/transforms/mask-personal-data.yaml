# Hides card numbers wherever they are, and swaps addresses for digests that still join.
version: 1
name: mask-personal-data
pipeline:
  source: {type: file, config: {path: orders.jsonl}}
  transforms:
    - {type: redact, config: {fields: ["$..card"]}}
    - {type: hash, config: {fields: [customer.email], salt: "${env:HASH_SALT:-example}"}}
    - {type: drop, config: {fields: [customer.name]}}
  sink: {type: stdout}
