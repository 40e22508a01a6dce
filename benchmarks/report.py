"""Size of the report and time to open it in headless Chromium; the first run of the demo.

An argument names patterns saved from the vehicle log's speed, which spares finding them again.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from playwright.sync_api import sync_playwright
from timing import DATA_DIRECTORY, measure_seconds, print_table

import recurra
from recurra.io.conversion import as_series

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from browser import OFFLINE_FLAGS
from planted_results import build_patterns

ROW_COUNT = 2_400_000


def build_noise_patterns(channels, recordings, occurrences):
    """White noise, which does not compress, with 60 made-up patterns."""
    rng, names = np.random.default_rng(0), tuple(f"c{column}" for column in range(channels))
    parts = (rng.normal(size=(ROW_COUNT // recordings, channels)) for _ in range(recordings))
    series = as_series(recurra.Log(tuple(recurra.Recording(part, names, i) for i, part in enumerate(parts))))
    length = min(400, ROW_COUNT // occurrences)
    offsets = np.arange(occurrences // recordings) * (ROW_COUNT // occurrences)
    starts = np.add.outer(series.valid_segments[:, 0], offsets).ravel()
    return build_patterns(series, [starts[first::60, None] + [0, length] for first in range(60)])


def iter_cases():
    if (vehicle := DATA_DIRECTORY / "vehicle.parquet").exists():
        log = recurra.read(vehicle, ["speed"], "time", "trip")
        yield (
            "vehicle log, speed",
            replace(recurra.load(sys.argv[1]), log=log) if sys.argv[1:] else recurra.discover(log),
        )
    yield "noise, 12 channels", build_noise_patterns(12, 80, 4000)
    yield "noise, 1,000 recordings", build_noise_patterns(1, 1000, 4000)
    yield "noise, 12 channels, 1,000 recordings", build_noise_patterns(12, 1000, 50_000)


def measure_pages(directory):
    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"), args=OFFLINE_FLAGS)
        for name, patterns in iter_cases():
            path = directory / "report.html"
            start_cpu_time = time.process_time()
            patterns.save_report(path)
            write_seconds = time.process_time() - start_cpu_time
            page = browser.new_context(viewport={"width": 1360, "height": 900}, offline=True).new_page()
            cdp_session = page.context.new_cdp_session(page)
            cdp_session.send("Performance.enable")
            start_time = time.perf_counter()
            page.goto(path.as_uri())
            page.wait_for_selector("body[data-ready]")
            open_seconds = time.perf_counter() - start_time
            metrics = {
                item["name"]: item["value"] for item in cdp_session.send("Performance.getMetrics")["metrics"]
            }
            page.close()
            yield (
                name,
                f"{sum(map(len, patterns)):,}",
                path.stat().st_size / 1e6,
                write_seconds,
                open_seconds,
                metrics["ProcessTime"],
            )


def time_first_demo(directory):
    """Seconds with no kernel compiled yet."""
    command, environment = (
        [sys.executable, "-m", "recurra", "demo"],
        os.environ | {"NUMBA_CACHE_DIR": str(directory / "kernels")},
    )
    return measure_seconds(
        lambda: subprocess.run(command, cwd=directory, env=environment, capture_output=True, check=True), 1
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        print_table(
            ["2.4 million rows", "occurrences", "MB", "writing, CPU s", "opening, s", "opening, CPU s"],
            measure_pages(Path(temporary_directory)),
        )
        print_table(
            ["command", "s"], [("`recurra demo`, first run", time_first_demo(Path(temporary_directory)))]
        )
