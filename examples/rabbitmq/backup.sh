#!/bin/sh
# Copies a queue's messages into a lossless archive, and leaves the queue as it was. The broker is
# in AMQP_URL. To put them back, run restore.yaml, or:
#
#   faucet queue restore --queue orders --from-file orders.backup.zst
faucet queue copy --queue orders --to-file orders.backup.zst
