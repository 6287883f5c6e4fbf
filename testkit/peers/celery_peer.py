"""Celery as a command: celery_peer.py URL COMMAND QUEUE ARGUMENT.

send QUEUE KINDS   Sends one task for each SERIALIZER:COMPRESSION in the comma-separated KINDS.
work QUEUE COUNT   Runs a worker, which prints each task as a line of JSON and ends after COUNT.
"""

import json
import os
import signal
import sys

from celery import Celery

url, command, queue, argument = sys.argv[1:]
app = Celery("shop", broker=url)
app.conf.update(
    accept_content=["json", "msgpack"],
    broker_transport_options={"confirm_publish": True},
    worker_enable_remote_control=False,
    worker_redirect_stdouts=False,
)
done = []
# Celery says on standard output that it shuts down, so tasks get that file to themselves.
report = os.fdopen(os.dup(1), "w")
os.dup2(2, 1)


@app.task(bind=True, name="charge")
def charge(self, number, token, card, receipt, origin=None):
    seen = {"id": number, "token": token, "card": card, "receipt": repr(receipt), "origin": origin}
    print(json.dumps(seen | {"request": repr(self.request)}), file=report, flush=True)
    done.append(number)
    if len(done) == int(argument):
        os.kill(os.getpid(), signal.SIGTERM)


if command == "send":
    for number, kind in enumerate(argument.split(","), 1):
        serializer, compression = kind.split(":")
        charge.apply_async(
            (number, "token-4111"),
            {"card": "card-4111", "receipt": b"\xff\0"},
            queue=queue,
            serializer=serializer,
            compression=compression or None,
        )
else:
    alone = ["--without-mingle", "--without-gossip", "--without-heartbeat"]
    app.worker_main(["--quiet", "worker", "--pool=solo", f"--queues={queue}", *alone])
