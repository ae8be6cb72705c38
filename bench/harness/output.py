"""Tables for the terminal, and JSON for the record."""

import json
import os
import platform
import re
import sys
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path


def print_table(rows: Sequence[Sequence[str]], text_columns: int = 1) -> None:
    """The first columns hold text, and the rest hold numbers."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = (
            cell.ljust(width) if index < text_columns else cell.rjust(width)
            for index, (cell, width) in enumerate(zip(row, widths, strict=True))
        )
        print("  " + "  ".join(cells).rstrip(), flush=True)


def warn(message: str) -> None:
    print(f"!! {message}", file=sys.stderr, flush=True)


def machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return f"{model[1] if model else platform.machine()}, {os.cpu_count()} cores, Linux {platform.release()}"


def save(path: Path, results: Mapping[str, object]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    when = datetime.now(UTC).isoformat(timespec="seconds")
    record = {"when": when, "machine": machine(), "arguments": sys.argv[1:], **results}
    path.write_text(json.dumps(record, indent=1) + "\n")
    print(f"Wrote {path}")
