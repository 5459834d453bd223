"""Writing a file so that an earlier one stays whole whatever happens."""

import os
import secrets
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from plainprop.errors import Message, PlainpropError

FilePath = str | os.PathLike[str]


@contextmanager
def _drafting(path: FilePath) -> Iterator[Path]:
    """Give an empty file beside `path`, and remove it again. Any failure is put in words."""
    final = Path(path).resolve()
    # Not `tempfile`, which tries name after name where Windows denies access.
    draft = final.parent / f".plainprop-{secrets.token_hex(6)}{final.suffix}"
    try:
        if str(path).endswith(("/", os.sep)) or (Path(path).exists() and not final.is_file()):
            raise PlainpropError('Cannot write "{path}": it is a folder or a device.', path=path)
        if not final.parent.exists():
            raise PlainpropError('Cannot write "{path}": its folder does not exist.', path=path)
        draft.touch(exist_ok=False)
        try:
            yield draft
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        why = error.strerror or str(error)
        raise PlainpropError('Cannot write "{path}": {reason}.', path=path, reason=why) from error


@contextmanager
def replacing(path: FilePath) -> Iterator[Path]:
    """Give a draft to write to, which takes the place of `path` once it is complete."""
    with _drafting(path) as draft:
        if Path(path).exists():
            shutil.copymode(path, draft)
        yield draft
        with draft.open("rb+") as written:
            os.fsync(written.fileno())
        draft.replace(Path(path).resolve())


def check_writable(path: str, others: Sequence[str | None] = ()) -> None:
    """Refuse a path that cannot be written, or that is one of the `others`."""
    place = Path(path)
    if any(_is_same_file(place, Path(other)) for other in others if other):
        raise PlainpropError(
            'Writing to "{path}" would replace a file that this command also uses. '
            "Choose another name.",
            path=path,
        )
    with _drafting(path):
        if place.exists():
            place.open("rb+").close()  # it may be read-only, or open in Excel


def _is_same_file(one: Path, other: Path) -> bool:
    try:
        return one.samefile(other)
    except OSError:  # one of them is yet to be written
        return os.path.realpath(one) == os.path.realpath(other)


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
