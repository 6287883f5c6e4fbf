# Turns a spreadsheet export, with its title and semicolons, into typed JSON Lines.
# The one ragged row goes to out/dead.jsonl.
version: 1
name: csv-to-jsonl
pipeline:
  source:
    type: file
    config: {path: orders.csv, csv: {skip_rows: 2}}
  transforms:
    - {type: cast, config: {fields: {id: int, paid: bool}}}
  sink: {type: file, config: {path: out/orders.jsonl}}
  dlq:
    sink: {type: file, config: {path: out/dead.jsonl}}
