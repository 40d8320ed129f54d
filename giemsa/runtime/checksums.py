"""Telling whether a file is still what was written."""

import hashlib
from pathlib import Path

import xxhash


def checksum_of(path: Path) -> str:
    """It guards against damage and edits, not forgery, so it can be as fast as the disk."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, xxhash.xxh3_128).hexdigest()
