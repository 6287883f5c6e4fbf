version: 1
pipeline:
  source: {type: file, config: {path: in/*}}
  sink: {type: file, config: {path: one-zstd/rows.jsonl.zst}}
  state: {type: file, config: {path: state}}
