# One amount in five is no number, so the console has dead letters to show.
pipeline:
  source:
    type: generate
    config:
      rate: 10
      fields: {id: {increment: 1}, amount: {choice: ["5", "12", "80", "340", "n/a"]}}
  transforms:
    - {type: cast, config: {fields: {amount: int}}}
  sink:
    type: file
    config: {path: /dev/null, format: jsonl, if_exists: append}
  dlq:
    sink: {type: file, config: {path: out/dead.jsonl}}
