# Gathers a folder's files into compressed parts of three records each.
# Add a line or a file and run it again: only what is new is read.
version: 1
name: resume-and-roll
pipeline:
  source: {type: file, config: {path: "events-*.jsonl"}}
  sink:
    type: file
    config: {path: out/events.jsonl.gz, max_records_per_file: 3}
  state: {type: file, config: {path: .faucet}}
