"""pyarrow, as a reader and writer of Parquet and a client of S3.

create|empty|download|upload PORT KEY SECRET BUCKET
                acts on a bucket on loopback, and the files of this directory
rows GLOB       prints the rows of the matching files, in the order of their names, as JSON Lines
types GLOB      prints each file's column types as a JSON object
write FILE      writes two rows with a column of each usual type
int96 FILE      writes a row with times as Spark stores them
"""

import datetime
import decimal
import glob
import json
import os
import pathlib
import sys
import uuid

# Amazon's library must never look for keys or a region at the cloud's metadata address.
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"

import pyarrow as pa
import pyarrow.fs
import pyarrow.parquet as pq


def transfer(command, port, key, secret, bucket):
    s3 = pyarrow.fs.S3FileSystem(
        access_key=key,
        secret_key=secret,
        region="us-east-1",
        endpoint_override=f"127.0.0.1:{port}",
        scheme="http",
        allow_bucket_creation=True,
    )
    if command == "create":
        s3.create_dir(bucket)
    elif command == "empty":
        s3.delete_dir_contents(bucket)
    elif command == "upload":
        for path in pathlib.Path().rglob("*"):
            if path.is_file():
                with s3.open_output_stream(
                    f"{bucket}/{path}", compression=None
                ) as target:
                    target.write(path.read_bytes())
    else:
        for info in s3.get_file_info(pyarrow.fs.FileSelector(bucket, recursive=True)):
            if info.is_file:
                path = pathlib.Path(info.path).relative_to(bucket)
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(s3.open_input_file(info.path).read())


def files(pattern):
    return (pq.ParquetFile(name) for name in sorted(glob.glob(pattern, recursive=True)))


def write(name):
    time = datetime.datetime(2026, 3, 1, 12, 30, 0, 250000, datetime.UTC)
    columns = {
        "id": (1, pa.int32()),
        "big": (2**64 - 1, pa.uint64()),
        "flag": (True, pa.bool_()),
        "ratio": (0.1, pa.float32()),
        "odd": (float("nan"), pa.float64()),
        "price": (decimal.Decimal("12.50"), pa.decimal128(9, 2)),
        "text": ('é "\n', pa.large_string()),
        "kind": ("a", pa.dictionary(pa.int8(), pa.string())),
        "bytes": (b"\xff\0", pa.binary()),
        "day": (time.date(), pa.date32()),
        "clock": (time.time(), pa.time64("us")),
        "local": (time.replace(tzinfo=None), pa.timestamp("ms")),
        "at": (time, pa.timestamp("ns", "UTC")),
        "tags": ([1, None], pa.list_(pa.int64())),
        "who": ({"name": "Zoë"}, pa.struct([("name", pa.string())])),
        "counts": ([(7, "x")], pa.map_(pa.int16(), pa.string())),
        "uuid": (uuid.UUID(int=1).bytes, pa.uuid()),
        "raw": ('{"a":\n[1.10]}', pa.json_()),
        "nothing": (None, pa.null()),
    }
    arrays = {
        name: pa.array([value, 2 if name == "id" else None], kind)
        for name, (value, kind) in columns.items()
    }
    pq.write_table(pa.table(arrays), name, row_group_size=1)


def write_int96(name):
    last = datetime.datetime.fromisoformat("9999-12-31T23:59:59.999999")
    first = datetime.datetime.fromisoformat("0001-01-01T00:00:00")
    table = pa.table({"id": [1], "until": [last], "past": [{"n": 2, "times": [first]}]})
    pq.write_table(table, name, use_deprecated_int96_timestamps=True)


def main(command, *arguments):
    if command == "rows":
        for file in files(*arguments):
            for row in file.read().to_pylist():
                print(json.dumps(row, default=str))
    elif command == "types":
        for file in files(*arguments):
            print(
                json.dumps({field.name: str(field.type) for field in file.schema_arrow})
            )
    elif command == "write":
        write(*arguments)
    elif command == "int96":
        write_int96(*arguments)
    else:
        transfer(command, *arguments)


main(*sys.argv[1:])
