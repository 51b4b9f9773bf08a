"""The file in which a screen keeps its finished features.

It holds JSON lines. The first names the format, its version and the analysis; each later line is
one feature. Lines are only ever appended.
"""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

FORMAT, VERSION = "skjm screen", 1


def fingerprint(*parts: Any) -> str:
    """Return a digest of text and float arrays that is the same in every release."""
    digest = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):  # one pattern of bits for NaN, and one for zero
            digest.update(np.where(np.isnan(part), np.nan, part + 0.0).astype("<f8").tobytes())
        else:
            digest.update(json.dumps(part, sort_keys=True, default=str).encode())
    return digest.hexdigest()[:32]


class Checkpoint:
    """Finished features, by name and by the fingerprint of their values."""

    def __init__(self, path: str | os.PathLike[str] | None, analysis: str) -> None:
        self.path = None if path is None else Path(path)
        self.rows: dict[tuple[str, str], dict[str, Any]] = {}
        header = {"format": FORMAT, "version": VERSION, "analysis": analysis}
        if self.path is None:
            return
        if not self.path.exists() or not self.path.stat().st_size:
            self.path.write_text(json.dumps(header) + "\n")
        first, *records = map(_parse, self.path.read_bytes().splitlines())
        if first.get("format") != FORMAT:
            raise ValueError(f"{self.path} is not a screen's checkpoint. Name another file.")
        if first["version"] > VERSION:
            raise ValueError(f"{self.path} was written by a later skjm. Upgrade to resume it.")
        if first["analysis"] != analysis:
            raise ValueError(
                f"{self.path} belongs to a screen with another model, target, subjects or visits. "
                "Name another file, or delete that one to start again."
            )
        self.rows = {(each["feature"], each["values"]): each["row"] for each in records if each}

    def add(self, rows: Iterable[tuple[tuple[str, str], dict[str, Any]]]) -> None:
        """Keep some finished features."""
        self.rows.update(new := dict(rows))
        if self.path is not None:
            records = [{"feature": a, "values": b, "row": row} for (a, b), row in new.items()]
            with self.path.open("a") as file:
                # Starting on a new line keeps clear of one that an interruption left unfinished.
                file.write("".join("\n" + json.dumps(record) for record in records) + "\n")


def _parse(line: bytes) -> dict[str, Any]:
    try:
        record = json.loads(line)
    except ValueError:
        return {}
    return record if isinstance(record, dict) else {}
