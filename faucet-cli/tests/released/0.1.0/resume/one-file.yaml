version: 1
pipeline:
  source: {type: file, config: {path: in/*}}
  sink: {type: file, config: {path: one-file/rows.jsonl}}
  state: {type: file, config: {path: state}}
