"""The official Standard Webhooks library.

verify SECRET FILE       checks each line's {headers, body}, and prints the body's id
sign SECRET AGE BODY     prints the headers for a body that was sent AGE seconds ago
"""

import json
import sys
from datetime import datetime, timedelta, timezone

from standardwebhooks import Webhook

command, secret, *arguments = sys.argv[1:]
webhook = Webhook(secret)
if command == "verify":
    with open(arguments[0]) as requests:
        for request in map(json.loads, requests):
            print(webhook.verify(request["body"], request["headers"])["id"])
else:
    age, body = arguments
    sent = datetime.now(timezone.utc) - timedelta(seconds=int(age))
    print("webhook-id: msg_1")
    print(f"webhook-timestamp: {int(sent.timestamp())}")
    print(f"webhook-signature: {webhook.sign('msg_1', sent, body)}")
