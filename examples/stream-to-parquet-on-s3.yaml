# Archives a stream in S3 as Parquet, with a folder for each hour. It needs the features `parquet`
# and `s3`, and keys in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.
version: 1
name: events-archive
pipeline:
  source:
    type: rabbitmq_stream
    config: {url: "${env:STREAM_URL}", stream: events, consumer_name: archive}
  sink:
    type: file
    config:
      path: "s3://lake/events/day={date}/hour={hour}/events.parquet"
      time_field: created_at
      max_bytes_per_file: 536870912
      max_seconds_per_file: 900
      s3: {region: eu-west-1}
  dlq:
    sink: {type: file, config: {path: dead.jsonl}}
