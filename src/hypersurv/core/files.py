"""Writing results: all or nothing, never over earlier ones unasked, and with text kept as text."""

import contextlib
import hashlib
import json
import math
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd
import platformdirs

from hypersurv.core.errors import InputError

_FORMULA = re.compile(r"'*\s*[=+\-@]")
_NUMBER = re.compile(r"[+-]?\d+\.?\d*(e[+-]?\d+)?", re.IGNORECASE)


def cache_folder() -> Path:
    """Where downloads and embedded reports are kept."""
    return Path(os.environ.get("HYPERSURV_CACHE") or platformdirs.user_cache_dir("hypersurv"))


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A scratch file that becomes ``path`` when the block ends without an error."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        yield scratch
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    """Write a UTF-8 file, whole or not at all."""
    write_content(path, text.encode())


def write_content(path: Path, content: str | bytes) -> None:
    """Write text as UTF-8, or bytes as they are, whole or not at all."""
    with replacing(path) as scratch:
        scratch.write_bytes(content.encode() if isinstance(content, str) else content)


def write_json(path: Path, value: Any) -> None:
    """Write strict JSON, in which NaN is ``null``."""
    write_text(path, json.dumps(_finite(value), indent=2, allow_nan=False, default=str) + "\n")


def _finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def write_csv(path: Path, table: pd.DataFrame) -> None:
    """Write a table. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    write_text(path, table.map(_quote).rename(columns=_quote).to_csv(index=False))


def _quote(cell: Any) -> Any:
    risky = isinstance(cell, str) and _FORMULA.match(cell) and not _NUMBER.fullmatch(cell)
    return f"'{cell}" if risky else cell


def unquote(cell: str) -> str:
    """Undo the apostrophe that :func:`write_csv` adds."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def safe_name(text: str) -> str:
    """A file name made from an identifier. It cannot leave its folder, and differs for each."""
    plain = re.sub(r"[^A-Za-z0-9_.-]|^[.-]", "_", text)[:100]
    return plain if plain == text else f"{plain}-{hashlib.sha256(text.encode()).hexdigest()[:8]}"


def refuse_existing(path: Path, overwrite: bool) -> None:
    """Stop before a file is replaced unasked."""
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a file to write.")
    if path.exists() and not overwrite:
        raise InputError(f"{path} already exists. Choose another name, or pass --overwrite.")
