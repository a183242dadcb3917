"""The peak memory of `spanjudge test` on 10,000 rows and on 100,000.

Run: python -m benchmarks.dataset_memory [SMALLER_SIZE]
The CSV runs ask a fake judge on loopback about every row. The JSON runs hold the same rows, so they read a
list as a stream and take each verdict from the cache, as a resumed run does.
"""

import csv
import json
import os
import subprocess
import sys
import tempfile
from collections import deque
from collections.abc import Iterator
from pathlib import Path

from tests.fakes.judges import FakeJudge
from tests.suites.documents import document

TEXT = "The ferry leaves from the north quay, and bicycles go on first. " * 6


def rows(count: int) -> Iterator[dict[str, str]]:
    return ({"question": f"Where do I board, {n}?", "reply": f"{TEXT}{n}"} for n in range(count))


def write(folder: Path, count: int) -> None:
    (folder / "tests.json").write_text(json.dumps([document("Is it clear?", "Is it polite?")]))
    with (folder / "rows.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, ["question", "reply"])
        writer.writeheader()
        writer.writerows(rows(count))
    with (folder / "rows.json").open("w") as file:
        file.writelines(f"{',' if n else '['}{json.dumps(row)}" for n, row in enumerate(rows(count)))
        file.write("]")


def measure(folder: Path, data: str, count: int, url: str) -> tuple[float, float]:
    """Megabytes at the peak, and seconds of CPU."""
    command = [sys.executable, "-m", "rules_engine", "test", "tests.json", "--data", data, "--json"]
    environ = {"TYPESAFE_API_KEY": "sk-benchmark", "TYPESAFE_BASE_URL": url}
    with subprocess.Popen(
        command, cwd=folder, env=environ, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    ) as process:
        assert process.stdout is not None
        [report] = json.load(process.stdout)["tests"]
        _, _, usage = os.wait4(process.pid, 0)
    assert report["judged"] == count, report["statusMessage"]
    return usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10), usage.ru_utime + usage.ru_stime


def main(smaller: int) -> None:
    peaks: dict[str, list[float]] = {"rows.csv": [], "rows.json": []}
    with FakeJudge() as judge:
        judge.requests = deque(maxlen=1)
        with tempfile.TemporaryDirectory() as name:  # A first run may compile modules, which takes memory.
            write(Path(name), 1)
            measure(Path(name), "rows.csv", 1, judge.url)
        for count in (smaller, 10 * smaller):
            with tempfile.TemporaryDirectory() as name:
                write(Path(name), count)
                for data, found in peaks.items():
                    megabytes, seconds = measure(Path(name), data, count, judge.url)
                    found.append(megabytes)
                    print(
                        f"{data:<10}{count:>9,} rows {megabytes:6.1f} MB {seconds:6.1f} s of CPU", flush=True
                    )
    for data, (small, large) in peaks.items():
        print(f"{data}: ten times the rows take {large / small:.2f} times the memory")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 10_000)
