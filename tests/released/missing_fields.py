"""missing_fields.py SAMPLE: prints each field of SAMPLE that the JSON on standard input lacks, or has with another type."""

import json
import sys
from collections.abc import Iterator
from pathlib import Path


def fields(value: object, path: str) -> Iterator[str]:
    if isinstance(value, dict):
        for name, inner in value.items():
            yield f"{path}.{name}"
            yield from fields(inner, f"{path}.{name}")
    elif isinstance(value, list):
        yield f"{path}: list"
        for item in value:
            yield from fields(item, f"{path}[]")
    elif value is not None:
        yield f"{path}: {type(value).__name__}"


sample = Path(sys.argv[1])


def read(text: str) -> set[str]:
    documents = text.splitlines() if sample.suffix == ".jsonl" else [text]
    return {field for document in documents for field in fields(json.loads(document), "")}


stored, current = read(sample.read_text()), read(sys.stdin.read())
# A container may show no disk at all.
if not any(".disks[]" in field for field in current):
    stored = {field for field in stored if ".disks[]" not in field}
for field in sorted(stored - current):
    print(field)
