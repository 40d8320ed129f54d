"""Reads what an offline W&B run holds."""

import json
import struct
from functools import reduce
from pathlib import Path

import torch
from wandb.proto.wandb_internal_pb2 import Record

BLOCK = 32768


def records(run="run"):
    """From LevelDB-log chunks: a checksum, a length and a kind, where 1 is whole and 4 is the last part."""
    for path in sorted(Path(run).glob("wandb/offline-*/*.wandb")):
        content, position, pending = path.read_bytes(), 7, b""
        while position + 7 <= len(content):
            if (left := BLOCK - position % BLOCK) < 7:
                position += left
                continue
            _, length, kind = struct.unpack_from("<IHB", content, position)
            pending += content[position + 7 : position + 7 + length]
            position += 7 + length
            if kind in (1, 4):
                yield Record.FromString(pending)
                pending = b""


def history(run="run"):
    rows = [record.history.item for record in records(run) if record.HasField("history")]
    return [nested(row) for row in rows]


def nested(items):
    row = {}
    for item in items:
        *parents, name = item.nested_key or [item.key]
        reduce(lambda part, key: part.setdefault(key, {}), parents, row)[name] = json.loads(item.value_json)
    return row


def files_of(artifact):
    return [Path("run/wandb", entry.local_path) for entry in artifact.manifest.contents]


def models():
    artifacts = [record.artifact for record in records() if record.artifact.type == "model"]
    return [torch.load(files_of(artifact)[0], weights_only=True)["giemsa"] for artifact in artifacts]


def run_records():
    return [record.run for record in records() if record.HasField("run")]


def everything_logged():
    """All that `wandb sync` would read: the records, the media and the artifacts' files."""
    paths = [path for path in Path("run/wandb").glob("offline-*/files/**/*") if path.is_file()]
    paths += [path for record in records() for path in files_of(record.artifact)]
    return "\n".join([*map(str, records()), *map(str, paths), *(path.read_bytes().decode("latin-1") for path in paths)])
