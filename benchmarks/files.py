"""Check that each file in a folder reads as the folder's index.csv says.

    python benchmarks/files.py FOLDER

The index gives each file's rows, columns, has_header, target and expect. Where expect is "read or
explain", a refusal passes if it names --sheet and one of the sheets then reads rightly.
"""

import csv
import sys
import warnings
from contextlib import suppress
from pathlib import Path

from plainprop.errors import PlainpropError
from plainprop.tables.read import read_file
from plainprop.tables.table import ReadOptions, Table, find_column


def find_faults(table: Table, entry: dict[str, str]) -> list[str]:
    """Return the ways in which a table differs from its entry in the index."""
    faults = []
    if table.frame.shape != (int(entry["rows"]), int(entry["columns"])):
        faults.append(f"expected {entry['rows']} by {entry['columns']}")
    if table.named != (entry["has_header"] == "yes"):
        faults.append("wrong about the header")
    kinds = {column.name: column.kind for column in table.formats}
    allowed = ("number",) if entry["task"] == "regression" else ("number", "category")
    for target in entry["target"].split("|"):
        try:
            if kinds[find_column(list(kinds), target)] not in allowed:
                faults.append(f"target {target} has the wrong kind")
        except PlainpropError:
            faults.append(f"no target {target}")
    return faults


def check(path: Path, entry: dict[str, str]) -> tuple[Table | None, str]:
    """Read a file, and return its table, if any, with a verdict."""
    try:
        table = read_file(path)
    except PlainpropError as error:
        if entry["expect"] != "read":
            for sheet in [option.value for option in error.options if option.name == "sheet"]:
                with suppress(PlainpropError):
                    table = read_file(path, ReadOptions(sheet=sheet))
                    if not find_faults(table, entry):
                        return table, f"right, with --sheet {sheet} as the message asks"
        return None, f"WRONG: {error}"
    faults = find_faults(table, entry)
    return table, f"WRONG: {'; '.join(faults)}" if faults else "right"


def main(folder: Path) -> int:
    """Print a verdict for each file, and return the exit status."""
    warnings.simplefilter("ignore")
    with (folder / "index.csv").open(encoding="utf-8") as index:
        entries = list(csv.DictReader(index))
    print("| File | Rows | Columns | Reading |\n|---|---|---|---|")
    right = 0
    for entry in entries:
        table, verdict = check(folder / entry["file"], entry)
        rows, columns = table.frame.shape if table else ("", "")
        print(f"| {entry['file']} | {rows} | {columns} | {verdict} |")
        right += verdict.startswith("right")
    print(f"\n{right} of {len(entries)} files read as the index says.")
    return 0 if right == len(entries) else 1


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
