"""Time and peak memory of reading large CSV files, beside Polars' own reader.

    python benchmarks/reading.py [--megabytes 200] [--repeats 3]

Each read runs in a fresh process. Time leaves out the imports, and memory is the process's peak.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl

READERS = {
    "Polars": "from polars import read_csv as read",
    "plainprop": "from plainprop.tables.read import read_table as read",
}
# Linux hands a parent's peak to its child in getrusage, so it is asked in its own way.
MEASURE = """
import json, os, sys, time
{reader}
wall, cpu = time.perf_counter(), time.process_time()
rows = read(sys.argv[1]).height
wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
if os.path.exists("/proc/self/status"):
    peak = int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) * 1024
elif sys.platform == "win32":
    import psutil
    peak = psutil.Process().memory_info().peak_wset
else:
    import resource
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
print(json.dumps([wall, cpu, peak / 1e6, rows]))
"""


def make_numbers(rows: int, random: np.random.Generator, columns: int = 20) -> pl.DataFrame:
    """Return a table of numbers with six decimals."""
    return pl.DataFrame(random.normal(size=(rows, columns)).round(6))


def make_mixed(rows: int, random: np.random.Generator) -> pl.DataFrame:
    """Return numbers, counts, levels (one in quotes), dates, and a last column with blanks."""
    towns = pl.Series(["Leeds", "北京", "São Paulo", "Portland, Maine", "Köln"])
    return make_numbers(rows, random, 8).with_columns(
        count=random.integers(0, 5000, rows),
        town=towns.gather(random.integers(0, len(towns), rows)),
        grade=pl.Series(["low", "middle", "high"]).gather(random.integers(0, 3, rows)),
        day=pl.Series(random.integers(15_000, 20_000, rows)).cast(pl.Date),
        target=pl.Series(random.normal(size=rows).round(3)).set(
            pl.Series(random.random(rows) < 0.02), None
        ),
    )


def make_text(rows: int, random: np.random.Generator) -> pl.DataFrame:
    """Return a table that is mostly text."""
    words = pl.Series(["Private", "Self-employed", "11th", "Never-married", "United-States", "n/a"])
    text = {f"answer {n}": words.gather(random.integers(0, 6, rows)) for n in range(9)}
    return pl.DataFrame(text | {f"count {n}": random.integers(0, 100, rows) for n in range(5)})


TABLES = {
    "20 numbers": make_numbers,
    "numbers, text, dates and blanks": make_mixed,
    "mostly text": make_text,
    "1,000 numbers": lambda rows, random: make_numbers(rows // 50, random, 1000),
}


def write(path: Path, make, megabytes: int) -> None:
    """Write tables from `make` to one CSV file until it has that size."""
    random = np.random.default_rng(0)
    with path.open("wb") as file:
        while file.tell() < megabytes * 1e6:
            file.write(make(20_000, random).write_csv(include_header=not file.tell()).encode())


def measure(reader: str, path: Path) -> list[float]:
    """Return the seconds, CPU seconds, peak megabytes and rows of one read."""
    command = [sys.executable, "-c", MEASURE.format(reader=reader), str(path)]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def main() -> None:
    """Print a table of both readers on each kind of file."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=200)
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    print(f"| {arguments.megabytes} MB of | Reader | Seconds | CPU seconds | Peak MB |")
    print("|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "table.csv")
        for name, make in TABLES.items():
            write(path, make, arguments.megabytes)
            runs = [[measure(r, path) for r in READERS.values()] for _ in range(arguments.repeats)]
            peer, ours = np.min(runs, axis=0)
            if peer[3] != ours[3]:
                raise SystemExit(f"The readers disagree on the rows: {peer[3]} and {ours[3]}.")
            for reader, (wall, cpu, peak, _) in zip(READERS, (peer, ours), strict=True):
                print(f"| {name} | {reader} | {wall:.2f} | {cpu:.2f} | {peak:.0f} |")
            wall, cpu, peak, _ = ours / peer
            print(f"| | ratio | **{wall:.2f}** | {cpu:.2f} | **{peak:.2f}** |")


if __name__ == "__main__":
    main()
