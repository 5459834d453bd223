"""A file's bytes, read a stretch at a time so that its size does not matter."""

import sys
from dataclasses import dataclass
from pathlib import Path

from plainprop.errors import PlainpropError
from plainprop.io import FilePath


@dataclass(frozen=True)
class Content:
    """Bytes on disk, or in memory where they came through a pipe."""

    name: str
    size: int
    origin: Path | bytes

    def read(self, start: int = 0, stop: int | None = None) -> bytes:
        stop = self.size if stop is None else min(stop, self.size)
        if isinstance(self.origin, bytes):
            return self.origin[start:stop]
        try:
            with self.origin.open("rb") as file:
                file.seek(start)
                data = file.read(max(0, stop - start))
        except OSError as error:
            raise _unreadable(self.name, error) from error
        if len(data) < stop - start:
            raise PlainpropError(f'"{self.name}" changed while it was being read. Try again.')
        return data

    def replaced_by(self, data: bytes) -> "Content":
        return Content(self.name, len(data), data)


def open_content(path: FilePath) -> Content:
    """The bytes of a file, or of standard input for "-"."""
    if path == "-":
        data = sys.stdin.buffer.read()
        return Content("standard input", len(data), data)
    file = Path(path).expanduser()
    try:
        if file.is_dir():
            raise PlainpropError(f'"{path}" is a folder. Name the file that holds the table.')
        if file.is_file():
            return Content(str(path), file.stat().st_size, file.absolute())
        data = file.read_bytes()
    except OSError as error:
        raise _unreadable(str(path), error) from error
    return Content(str(path), len(data), data)


def _unreadable(name: str, error: OSError) -> PlainpropError:
    if isinstance(error, FileNotFoundError):
        return PlainpropError(f'There is no file "{name}". Check its name and folder.')
    return PlainpropError(f'Cannot read "{name}": {error.strerror or error}.')
