version: 1
pipeline:
  source: {type: file, config: {path: in.csv}}
  sink: {type: file, config: {path: "csv-parts/rows-{part}.csv.zst", max_records_per_file: 2}}
  state: {type: file, config: {path: state}}
