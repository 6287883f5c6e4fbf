version: 1
pipeline:
  source: {type: file, config: {path: in/*}}
  sink: {type: file, config: {path: gzip-parts/rows.jsonl.gz, max_records_per_file: 3}}
  state: {type: file, config: {path: state}}
