"""Writing a file so that an earlier one stays whole whatever happens."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from plainprop.errors import Message, PlainpropError

FilePath = str | os.PathLike[str]


def draft_path(path: FilePath) -> Path:
    """Return an unused name beside a file."""
    final = Path(path).resolve()
    return final.with_name(f".plainprop-{secrets.token_hex(6)}{final.suffix}")


@contextmanager
def replacing(path: FilePath) -> Iterator[Path]:
    """Give a draft to write to, which takes the place of `path` once it is complete."""
    final, draft = Path(path).resolve(), draft_path(path)
    try:
        if final.exists() and not final.is_file():
            raise PlainpropError(
                'Cannot write "{path}": it is a folder or a device, not a file.', path=path
            )
        draft.touch(exist_ok=False)
        try:
            if final.exists():
                shutil.copymode(final, draft)
            yield draft
            with draft.open("rb+") as written:
                os.fsync(written.fileno())
            draft.replace(final)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        reason = error.strerror or str(error)
        raise PlainpropError(
            'Cannot write "{path}": {reason}.', path=path, reason=reason
        ) from error


def make_folder(path: FilePath) -> Path:
    """Make a folder, and those above it, unless it is there."""
    try:
        Path(path).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        reason = Message("a file has that name") if Path(path).is_file() else error.strerror
        raise PlainpropError(
            'Cannot make the folder "{path}": {reason}.', path=path, reason=reason
        ) from error
    return Path(path)
