"""Each format's official library as a command: codec_peer.py COMMAND FORMAT ARGUMENT...

FORMAT is json, gzip, zstd, msgpack, protobuf or avro. Files are faucet's `messages` archives.

write FORMAT FILE COUNT           Writes orders whose ids count from 1.
check FORMAT FILE COUNT CHANGES   Fails unless FILE holds those orders, with the fields in the
                                  JSON object CHANGES set.
edit FORMAT FILE OUTPUT           Decodes each order, sets its origin and encodes it.
descriptors protobuf FILE         Writes the descriptor set of order.proto.

Protobuf's orders have fields that order.proto lacks, as those of a newer producer would.
"""

import base64
import gzip
import io
import json
import sys
import tempfile
from datetime import datetime, timezone
from decimal import Decimal
from pathlib import Path

HERE = Path(__file__).parent
PLACED = datetime(2025, 4, 3, 22, 19, 42, 123456, timezone.utc)


def order(number):
    return {
        "id": number,
        "big": -9007199254740993,
        "card": "4111111111111111",
        "status": "PAID" if number % 2 else "NEW",
        "items": [{"sku": "é-1", "count": -2}, {"sku": f"sku-{number}", "count": 1}],
    }


class Json:
    labels = (("content_type", "application/json"),)

    def make(self, number):
        return order(number) | {"amount": 21.4, "placed": PLACED.isoformat()}

    def encode(self, value):
        return json.dumps(value).encode()

    def decode(self, body):
        return json.loads(body)

    def set(self, value, name, text):
        value[name] = text


class Gzip(Json):
    labels = (*Json.labels, ("content_encoding", "gzip"))

    def encode(self, value):
        return gzip.compress(super().encode(value), 6)

    def decode(self, body):
        return super().decode(gzip.decompress(body))


class Zstd(Json):
    labels = (*Json.labels, ("content_encoding", "zstd"))

    def __init__(self):
        from backports import zstd

        self.zstd = zstd

    def encode(self, value):
        return self.zstd.compress(super().encode(value))

    def decode(self, body):
        return super().decode(self.zstd.decompress(body))


class Msgpack(Json):
    labels = (("content_type", "application/msgpack"),)

    def __init__(self):
        import msgpack

        self.msgpack = msgpack

    def make(self, number):
        placed = self.msgpack.Timestamp.from_datetime(PLACED)
        odd = {"blob": b"\xff\0", "labels": {7: "a", "$bin": "aGk="}, "placed": placed}
        return order(number) | odd | {"amount": [2.0, float("inf"), 2**64 - 1]}

    def encode(self, value):
        return self.msgpack.packb(value)

    def decode(self, body):
        return self.msgpack.unpackb(body, strict_map_key=False)


class Avro(Json):
    labels = (("content_type", "avro/binary"),)

    def __init__(self):
        import avro.io
        import avro.schema

        schema = avro.schema.parse((HERE / "order.avsc").read_text())
        self.io = avro.io
        self.reader, self.writer = avro.io.DatumReader(schema), avro.io.DatumWriter(schema)

    def make(self, number):
        blob = [None, "aGk=", b"hi"][number % 3]
        odd = {"amount": Decimal("-12345678901234567890.10"), "blob": blob, "placed": PLACED}
        gift = {"sku": "g", "count": 1} if number % 2 else None
        return order(number) | odd | {"gift": gift, "labels": {"a": "b"}, "origin": None}

    def encode(self, value):
        out = io.BytesIO()
        self.writer.write(value, self.io.BinaryEncoder(out))
        return out.getvalue()

    def decode(self, body):
        stream = io.BytesIO(body)
        value = self.reader.read(self.io.BinaryDecoder(stream))
        assert not stream.read()
        return value


def descriptor_set(source):
    import grpc_tools
    from grpc_tools import protoc

    with tempfile.TemporaryDirectory() as directory:
        proto, out = Path(directory, "order.proto"), Path(directory, "order.pb")
        proto.write_text(source)
        includes = [f"-I{directory}", f"-I{Path(grpc_tools.__file__).parent / '_proto'}"]
        assert protoc.main(["protoc", *includes, "--include_imports", f"-o{out}", str(proto)]) == 0
        return out.read_bytes()


class Protobuf:
    labels = (("content_type", "application/x-protobuf"),)

    def __init__(self):
        from google.protobuf import descriptor_pb2, message_factory

        source = (HERE / "order.proto").read_text().replace("// newer: ", "")
        files = descriptor_pb2.FileDescriptorSet.FromString(descriptor_set(source)).file
        self.type = message_factory.GetMessages(files)["shop.Order"]

    def make(self, number):
        odd = {"amount": 21.4, "blob": b"\xff\0", "labels": {-7: "a"}, "account": 0}
        value = self.type(**order(number), **odd, coupon="SPRING")
        value.placed.FromDatetime(PLACED)
        value.items[1].colour = "red"
        return value

    def encode(self, value):
        return value.SerializeToString()

    def decode(self, body):
        return self.type.FromString(body)

    def set(self, value, name, text):
        setattr(value, name, text)


def line(body, message):
    return json.dumps({"v": 1, "body": {"base64": base64.b64encode(body).decode()}, "message": message})


def entries(path):
    with open(path, encoding="utf-8") as lines:
        for entry in map(json.loads, lines):
            body = entry["body"]
            body = body.encode() if isinstance(body, str) else base64.b64decode(body["base64"])
            yield body, entry["message"]


def write(codec, path, count):
    message = {"properties": dict(codec.labels)}
    with open(path, "w", encoding="utf-8") as out:
        for number in range(1, int(count) + 1):
            print(line(codec.encode(codec.make(number)), message), file=out)


def check(codec, path, count, changes):
    for number, (body, _) in zip(range(1, int(count) + 1), entries(path), strict=True):
        expected, found = codec.decode(codec.encode(codec.make(number))), codec.decode(body)
        for name, text in json.loads(changes).items():
            codec.set(expected, name, text)
        # The text tells 2 from 2.0.
        assert found == expected and repr(found) == repr(expected), f"{found}\nis not\n{expected}"


def edit(codec, path, output):
    with open(output, "w", encoding="utf-8") as out:
        for body, message in entries(path):
            value = codec.decode(body)
            codec.set(value, "origin", "shop")
            print(line(codec.encode(value), message), file=out)


def descriptors(_, path):
    Path(path).write_bytes(descriptor_set((HERE / "order.proto").read_text()))


def main():
    command, name, *arguments = sys.argv[1:]
    codecs = [Json, Gzip, Zstd, Msgpack, Protobuf, Avro]
    codec = next(codec for codec in codecs if codec.__name__.lower() == name)()
    {"write": write, "check": check, "edit": edit, "descriptors": descriptors}[command](codec, *arguments)


main()
