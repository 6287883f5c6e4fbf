# Turns a JSON array of nested records into a table that is safe to open in a spreadsheet.
# The columns are listed because the first record lacks one of them.
version: 1
name: json-to-csv
pipeline:
  source: {type: file, config: {path: orders.json}}
  transforms:
    - {type: flatten, config: {separator: "."}}
  sink:
    type: file
    config:
      path: out/orders.csv
      csv: {columns: [id, customer.name, total, note]}
