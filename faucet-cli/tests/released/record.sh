#!/bin/bash
# Has a released faucet write the files that the `upgrade` tests open: record.sh CHECKOUT DIRECTORY.
#
# `faucet` on the PATH must be CHECKOUT's, built with the feature `full`, and `python3` needs the
# package amqp. The servers are throwaway ones on 127.0.0.1: RabbitMQ at AMQP_PORT and STREAM_PORT,
# Postgres at DATABASE_URL, and any listener at KAFKA_PORT. SERVE_PORT is a free port.
set -eu
checkout=$(realpath "$1")
mkdir "$2"
cd "$2"
mkdir examples results resume servers
amqp="amqp://127.0.0.1:$AMQP_PORT"

rows() { seq "$1" "$2" | sed 's/.*/{"id":&}/'; }

# Writes NAME.yaml with state, from the configs of a file source and sink, and runs it.
copy() {
    cat >"$1.yaml" <<END
version: 1
pipeline:
  source: {type: file, config: {$2}}
  sink: {type: file, config: {$3}}
  state: {type: file, config: {path: state}}
END
    faucet run "$1.yaml"
}

git -C "$checkout/examples" ls-files ':!library' ':!own-connector' |
    tar -C "$checkout/examples" -cT - | tar -xC examples
for pipeline in $(cd examples && grep -rlE '^ +sink: ?(\{type: (file|stdout).*)?$' . | sort); do
    grep -qE 'rabbitmq|kafka' "examples/$pipeline" && continue
    work=$(mktemp -d) result=results/${pipeline%.yaml}
    cp -r "examples/$(dirname "$pipeline")/." "$work"
    mkdir -p "$result"
    (cd "$work" && faucet run "$(basename "$pipeline")") >"$result/stdout"
    [ -s "$result/stdout" ] || { rm "$result/stdout" && cp -r "$work/out" "$result"; }
    rm -r "$work"
done

cd resume
mkdir in
rows 1 2 | gzip -n >in/a.jsonl.gz
rows 3 5 >in/b.jsonl
printf 'id;note\n1;"two\nlines"\n2;\n3;\n4;\n5;\n' >in.csv
copy one-file 'path: in/*' 'path: one-file/rows.jsonl'
copy one-zstd 'path: in/*' 'path: one-zstd/rows.jsonl.zst'
copy gzip-parts 'path: in/*' 'path: gzip-parts/rows.jsonl.gz, max_records_per_file: 3'
copy csv-parts 'path: in.csv' 'path: "csv-parts/rows-{part}.csv.zst", max_records_per_file: 2'

cd ../servers
publish() {
    python3 - <<'END'
import gzip, os, sys
import amqp

with amqp.Connection(f"127.0.0.1:{os.environ['AMQP_PORT']}", confirm_publish=True) as broker:
    channel = broker.channel()
    channel.queue_declare("orders", durable=True, auto_delete=False)
    headers = {"tenant": "a", "tries": 3, "paid": True, "tags": ["x", 1], "to": {"zip": "01"}}
    labels = {"content_type": "application/json"}
    for message in [
        amqp.Message(b'{ "id": 1, "total": 1.10 }', message_id="order-1", correlation_id="c",
                     priority=4, timestamp=1700000000, application_headers=headers, **labels),
        amqp.Message(gzip.compress(b'{"id":2}', mtime=0), message_id="order-2",
                     content_encoding="gzip", **labels),
        amqp.Message(b"\xff\x00", message_id="order-3"),
        amqp.Message(b"", message_id="order-4"),
    ]:
        channel.basic_publish(message, routing_key="orders")
END
}
publish
AMQP_URL=$amqp faucet run ../examples/rabbitmq/backup.yaml

echo '{"id":1,"name":"Ana","total":1.5,"tags":["a"]}
{"id":2,"name":"Bo","total":2,"tags":[]}' >customers.jsonl
for database in "$DATABASE_URL" duckdb://./tables.duckdb; do
    publish
    faucet ingest --source-uri "$amqp" --source-table orders --dest-uri "$database"
    faucet ingest --source-uri file://./customers.jsonl --dest-uri "$database" \
        --dest-table customers --key id
done
# psql's own commands differ from version to version.
pg_dump --no-owner "$DATABASE_URL" | grep -vE '^(--|\\(un)?restrict|$)' >tables.sql
gzip -9n tables.duckdb

stream="{type: rabbitmq_stream, config: {url: 'rabbitmq-stream://127.0.0.1:$STREAM_PORT', stream: s"
rows 1 5 >rows.jsonl
echo "pipeline: {source: {type: file, config: {path: rows.jsonl}}, sink: $stream, create: true}}}" >fill.yaml
echo "pipeline: {source: $stream, max_messages: 3}}, sink: {type: stdout}, state: {type: file, config: {path: .}}}" >stream.yaml
faucet run fill.yaml
faucet run stream.yaml

faucet serve --brokers "127.0.0.1:$KAFKA_PORT" --state-dir . --listen "127.0.0.1:$SERVE_PORT" &
call() {
    curl -fsS --noproxy '*' --retry 5 --retry-connrefused -X PUT -H 'Content-Type: application/json' \
        "http://127.0.0.1:$SERVE_PORT/connectors/$1" "${@:2}"
}
for name in running paused stopped; do
    call "$name/config" -d '{
        "connector.class": "io.confluent.connect.rabbitmq.RabbitMQSourceConnector",
        "kafka.topic": "TOPIC", "rabbitmq.queue": "'$name'", "rabbitmq.virtual.host": "VHOST",
        "rabbitmq.host": "127.0.0.1", "rabbitmq.port": "'"$AMQP_PORT"'", "rabbitmq.password": "guest"}'
done
call paused/pause
call stopped/stop
kill $!
wait
rm ./*.yaml ./*.jsonl
find .. -name '*.lock' -delete
