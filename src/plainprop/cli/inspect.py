"""`plainprop inspect`."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from plainprop.cli.flags import AS_FOUND, UNSET, Json, ReadFlags, given_options, option_flags
from plainprop.cli.outputs import MODEL_SUFFIX

Codes = option_flags("categorical")


def inspect(
    file: Annotated[str, Parameter(help="A table, or a model file.")],
    /,
    *,
    reading: ReadFlags = AS_FOUND,
    codes: Codes = UNSET,  # type: ignore[valid-type]
    json: Json = False,
) -> None:
    if _is_model(Path(file)):
        from plainprop.cli.model_sheet import show_model
        from plainprop.model_file import load_model

        show_model(load_model(file), file, json)
    else:
        from plainprop.cli.table_sheet import show_data
        from plainprop.tables.read import read_file

        categorical = given_options(codes).get("categorical", ())
        show_data(read_file(file, reading, categorical=categorical), file, json)


def _is_model(path: Path) -> bool:
    """A model under any name starts as safetensors do: a length in 8 bytes, and then JSON."""
    if path.suffix.lower() == MODEL_SUFFIX:
        return True
    try:
        if not path.is_file():  # a pipe can be read only once
            return False
        with path.open("rb") as opened:
            return opened.read(10)[4:] == b'\0\0\0\0{"'
    except OSError:
        return False
