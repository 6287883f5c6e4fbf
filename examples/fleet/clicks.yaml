# From this directory: FAUCET_TOKEN=secret faucet run . --watch --listen 127.0.0.1:9464
# Then open http://127.0.0.1:9464/, and edit a file while it runs. No broker is needed.
pipeline:
  source:
    type: generate
    config:
      rate: 500
      fields: {id: {increment: 1}, page: {choice: [home, cart, health]}}
  transforms:
    - {type: filter, config: {path: page, op: ne, value: health}}
  sink:
    type: file
    config: {path: /dev/null, format: jsonl, if_exists: append}
