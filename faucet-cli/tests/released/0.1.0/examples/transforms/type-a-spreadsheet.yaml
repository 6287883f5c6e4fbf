# Gives a German spreadsheet export plain keys, numbers, booleans and timestamps.
version: 1
name: type-a-spreadsheet
pipeline:
  source: {type: csv, config: {path: export.csv, csv: {delimiter: ";"}}}
  transforms:
    - {type: keys_case, config: {mode: snake}}
    - type: cast
      config:
        fields: {order_id: int, order_date: timestamp, total: float, paid: bool}
        decimal_separator: ","
        date_order: dmy
        timezone: Europe/Berlin
  sink: {type: stdout}
