"""Prints the first values of a topic in hex, as Confluent's Avro deserializer gives them.

Arguments: the brokers, the registry's URL, the topic, and how many to read.
"""

import sys

from confluent_kafka import DeserializingConsumer
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer

brokers, registry, topic, count = sys.argv[1:]
consumer = DeserializingConsumer(
    {
        "bootstrap.servers": brokers,
        "group.id": f"{topic}-confluent",
        "auto.offset.reset": "earliest",
        "value.deserializer": AvroDeserializer(SchemaRegistryClient({"url": registry})),
    }
)
consumer.subscribe([topic])
for _ in range(int(count)):
    print(consumer.poll().value().hex())
consumer.close()
