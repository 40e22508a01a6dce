"""Use an installed Recurra once for each feature, on small data: `smoke.py PART...`, in an empty directory.

The tests check the results. This shows that an installation has all that each feature needs.
"""

import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd

import recurra

DRIVE_ARGUMENTS = "demo/demo-drive.csv --by trip"


def run_command(line, expected_status=0, **run_options):
    """Run the installed command, and return what it printed."""
    program = Path(sys.executable).with_name("recurra")
    completed = subprocess.run([program, *shlex.split(line)], capture_output=True, text=True, **run_options)
    assert completed.returncode == expected_status, f"recurra {line}\n{completed.stderr}"
    assert "Warning" not in completed.stderr, completed.stderr
    return completed.stdout + completed.stderr


def run_demo():
    run_command("demo --out demo")
    assert len(recurra.load("demo/patterns.json"))
    assert Path("demo/report.html").stat().st_size


def check_core():
    run_demo()
    assert "Active but unmatched" in run_command(f"match {DRIVE_ARGUMENTS} --patterns demo --out matched")
    run_command(f"trend {DRIVE_ARGUMENTS} --patterns demo --responses airflow --out trend")
    assert pd.read_csv("trend/trends.csv")["changed"].any()
    run_command(f"rules discover {DRIVE_ARGUMENTS} --channels speed --max-lag 60s --max-rules 2 --out rules")
    rows = Path("demo/demo-drive.csv").read_text(encoding="utf-8")
    assert '"rule": 1' in run_command("rules watch rules --by trip", input=rows[: rows.index("trip-05")])

    log, patterns, rules = (
        recurra.demo_log(),
        recurra.load("demo/patterns.json"),
        recurra.load("rules/rules.json"),
    )
    speed, generated = log[0].column("speed"), recurra.generate(length=4000)
    methods = ["elastic", "dtw", "enumeration", "sequitur", "matrix-profile"]
    results = [
        recurra.discover(pd.DataFrame(generated.values)),
        recurra.match(log[:4], patterns),
        recurra.trend(log, patterns, "coolant"),
        recurra.evaluate_rules(rules, log[:4]),
        recurra.compare([generated], methods=methods),
    ]
    for result in results:
        assert len(result.to_frame()) and result.plot().to_json()
        result.save_report("report.html")
    assert np.isfinite(recurra.matrix_profile(speed, 50).distances).all()
    for measure in ("euclidean", "dtw", "sidtw"):
        assert recurra.pairwise_distances(speed[:600].reshape(3, 200), measure)[0, 1] > 0


def write_can_log():
    Path("bus.dbc").write_text('BO_ 256 Drive: 1 Car\n SG_ speed : 0|8@1+ (0.5,0) [0|0] "km/h" Car\n')
    Path("bus.log").write_text(
        "".join(f"({index}.0) can0 100#{index * 7 % 200:02X}\n" for index in range(99))
    )


def check_missing_extras():
    np.save("log.npy", recurra.demo_log(1)[0].values)
    Path("log.mf4").write_bytes(b"MDF     4.10    ")
    Path("log.tdms").write_bytes(b"TDSm")
    write_can_log()
    for extra, line in {
        "torch": "log.npy --method autoencoder",
        "dask": "log.npy --workers 2",
        "mdf": "log.mf4",
        "can": "bus.log --dbc bus.dbc",
        "tdms": "log.tdms",
    }.items():
        assert f"[{extra}]" in run_command(f"discover {line} --out out", expected_status=2)


def check_torch():
    run_command("generate --length 4000 --out made")
    run_command("discover made/series.csv --method autoencoder --out found")
    run_command("discover made/series.csv --method autoencoder --option model=found/model.json --out again")
    assert len(recurra.load("again/patterns.json"))


def check_mdf():
    from asammdf import MDF, Signal

    speed = recurra.demo_log(1)[0].column("speed")
    with MDF() as file:
        file.append(Signal(speed, np.arange(len(speed)) / 2, name="speed", unit="km/h"))
        file.save("drive.mf4")
    log = recurra.read("drive.mf4")
    assert log.units == {"speed": "km/h"} and np.array_equal(log[0].column("speed"), speed)


def check_can():
    check_mdf()
    write_can_log()
    assert "km/h" in run_command("info bus.log --dbc bus.dbc")


def check_tdms():
    from nptdms import ChannelObject, TdmsWriter

    speed = recurra.demo_log(1)[0].column("speed")
    with TdmsWriter("drive.tdms") as writer:
        writer.write_segment([ChannelObject("drive", "speed", speed, {"wf_increment": 0.5})])
    assert np.array_equal(recurra.read("drive.tdms")[0].column("speed"), speed)


def check_dask():
    run_command("generate --length 8000 --out made")
    run_command("discover made/series.csv --out threads")
    run_command("discover made/series.csv --workers 1 --out cluster")
    assert Path("cluster/occurrences.csv").read_text() == Path("threads/occurrences.csv").read_text()


if __name__ == "__main__":
    parts = {
        "demo": run_demo,
        "core": check_core,
        "no-extras": check_missing_extras,
        "torch": check_torch,
        "mdf": check_mdf,
        "can": check_can,
        "tdms": check_tdms,
        "dask": check_dask,
    }
    print(f"Python {sys.version.split()[0]}, NumPy {np.__version__}, pandas {pd.__version__}")
    for name in sys.argv[1:]:
        parts[name]()
        print(f"{name}: works", flush=True)
