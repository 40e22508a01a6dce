import csv
import subprocess
import sys

import numpy as np
import pytest
from planted_results import build_planted_log, build_planted_patterns

import recurra
from recurra.cli import build_application, main
from recurra.io.csv_output import format_csv
from recurra.kernels.distances.measures import MEASURES


def read_rows(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def write_log(path, log):
    columns = {
        "trip": np.repeat([str(trip.name) for trip in log], [len(trip) for trip in log]),
        "time": np.concatenate([trip.times for trip in log]),
        "speed [km/h]": np.concatenate([trip.column("speed") for trip in log]),
    }
    path.write_text(format_csv(columns))


@pytest.fixture
def run_command(capsys, tmp_path, monkeypatch):
    """Run a command in an empty directory, check its exit status and return its output."""
    monkeypatch.chdir(tmp_path)

    def run_command(line, status=0):
        assert main(line.split() if isinstance(line, str) else line) == status, capsys.readouterr().err
        return capsys.readouterr()

    return run_command


@pytest.fixture
def planted_files(tmp_path):
    write_log(tmp_path / "log.csv", build_planted_log())
    build_planted_patterns().save(tmp_path / "patterns.json")


@pytest.fixture(scope="module")
def drive_directory(tmp_path_factory):
    """Eight trips with the patterns found in them, and four later trips."""
    directory, log = tmp_path_factory.mktemp("drives"), recurra.demo_log(12)
    write_log(directory / "old.csv", log[:8])
    write_log(directory / "new.csv", log[8:])
    assert main(["discover", str(directory / "old.csv"), "--by", "trip", "--out", str(directory)]) == 0
    return directory


def test_every_command_has_help(run_command):
    assert "discover" in run_command([]).out
    assert run_command("--version").out == f"recurra {recurra.__version__}\n"
    for name, command in build_application().commands.items():
        for words in [[name, sub] for sub in getattr(command, "commands", ())] or [[name]]:
            assert f"Usage: recurra {' '.join(words)}" in run_command([*words, "--help"]).out


def test_the_help_lists_the_measures_that_there_are():
    """It cannot import them, since they come with Numba."""
    study = build_application().commands["rules"].commands["study"]
    assert next(parameter.default for parameter in study.params if parameter.name == "measures") == ", ".join(
        MEASURES
    )


def test_demo_finds_several_patterns_and_saves_its_log(run_command, tmp_path):
    output = run_command("demo").out
    assert "Open recurra-demo/report.html" in output
    assert "(recurra anomalies)\n1 anomaly among" in output and "trip-12" in output and "ALARM" in output
    assert "airflow over all patterns rose" in output and "coolant over all patterns stepped up" in output
    directory = tmp_path / "recurra-demo"
    patterns, table = recurra.load(directory / "patterns.json"), read_rows(directory / "occurrences.csv")
    assert len(patterns) >= 4
    assert max(np.median(pattern.durations) for pattern in patterns) > 120
    assert len(table) == sum(map(len, patterns))
    log = recurra.read(directory / "demo-drive.csv", by="trip")
    assert log.units == recurra.demo_log(1).units
    assert np.array_equal(log[3].values, recurra.demo_log()[3].values)


def test_discover_answers_in_the_files_own_rows_and_times(drive_directory):
    table, source = read_rows(drive_directory / "occurrences.csv"), read_rows(drive_directory / "old.csv")
    assert list(table[0])[:6] == ["pattern", "recording", "start", "stop", "start_time", "end_time"]
    assert table[0]["pattern"] == "1"
    for occurrence in table[::7]:
        trip = [row for row in source if row["trip"] == occurrence["recording"]]
        assert np.datetime64(trip[int(occurrence["start"])]["time"]) == np.datetime64(
            occurrence["start_time"]
        )
        assert np.datetime64(trip[int(occurrence["stop"]) - 1]["time"]) == np.datetime64(
            occurrence["end_time"]
        )


def test_discover_passes_its_options_on(run_command, planted_files, tmp_path):
    search = "--method matrix-profile --min-length 25s --max-length 70 --max-patterns 1 --no-normalize"
    run_command(f"discover log.csv --by trip {search} --option length-ratio=1.5 --threads 1 --out out")
    patterns = recurra.load(tmp_path / "out/patterns.json")
    expected = {
        "min_length": 50,
        "max_length": 70,
        "max_patterns": 1,
        "normalize": False,
        "length_ratio": 1.5,
    }
    assert (patterns.method, len(patterns)) == ("matrix-profile", 1)
    assert expected.items() <= patterns.settings.items()


def test_an_option_may_repeat_the_value_of_a_flag(run_command, tmp_path):
    arguments = {"both": "--seed 3 --option seed=3", "option": "--option seed=3", "default": ""}
    for name, options in arguments.items():
        run_command(f"generate --kind white --length 500 {options} --out {name}")
    both, option, default = (read_rows(tmp_path / name / "series.csv") for name in arguments)
    assert both == option != default


def test_finding_nothing_is_a_success(run_command, tmp_path):
    np.save(tmp_path / "noise.npy", np.random.default_rng(0).normal(size=3000))
    assert run_command("discover noise.npy --out out").out.startswith("0 patterns\n")
    assert (tmp_path / "out/occurrences.csv").read_text() == "pattern,recording,start,stop\n"
    assert "No recurring pattern" in (tmp_path / "out/report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("discovre", "Did you mean 'discover'"),
        ("discover log.csv", "Missing option '--out'; see `recurra discover --help`"),
        ("discover absent.csv --out out", "no file absent.csv"),
        ("discover log.csv --channels sped --out out", "sped"),
        ("discover log.csv --method magic --out out", "choose one of elastic"),
        ("discover log.csv --option threads=2 --out out", "no option 'threads'"),
        ("discover log.csv --option bare --out out", "NAME=VALUE"),
        (
            "discover log.csv --no-normalize --option normalize=true --out out",
            "--option normalize=True contradicts --no-normalize",
        ),
        (
            "discover log.csv --method dtw --option length-ratio=2 --option length_ratio=3 --out out",
            "--option length_ratio=3 contradicts --option length_ratio=2",
        ),
        ("generate --seed 1 --option seed=2 --out out", "--option seed=2 contradicts --seed 1"),
        ("generate --length 900 --option length=800 --out out", "contradicts --length 900"),
        ("compare --seed 0 --option seed=2 --out out", "--option seed=2 contradicts --seed 0"),
        ("compare --series 1 --grid sequitur.bins=8 --grid sequitur.bins=9 --out out", "sequitur.bins twice"),
        ("discover log.csv --min-length soon --out out", "'soon'"),
        ("discover log.csv --threads 0 --out out", "--threads"),
        ("discover log.csv --out log.csv/out", "log.csv is not a directory"),
        ("match log.csv --out out", "nothing to look for"),
        ("match log.csv --patterns log.csv --out out", "not a complete file saved by Recurra"),
        ("match log.csv --patterns patterns.json --start 3 --out out", "one or the other"),
        ("match log.csv --patterns patterns.json --only 9 --out out", "no pattern '9'"),
        ("match log.csv --patterns patterns.json --extend --out .", "is an input"),
        ("match log.csv --patterns . --extend --out .", "is an input"),
        ("match log.csv --by trip --start 3 --stop 90 --out out", "recording is not given"),
        ("match log.csv --by trip --recording a --start 90 --stop 3 --out out", "a start before the stop"),
        ("match log.csv --by trip --recording a --stop 5h --out out", "past the end"),
        ("patterns drop patterns.json 1 9", "no pattern '9'"),
        ("patterns name patterns.json 1 2", "not just a number"),
    ],
)
def test_bad_input_gets_one_line_and_changes_nothing(run_command, planted_files, tmp_path, line, cause):
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    printed = run_command(line, status=2)
    last = printed.err.splitlines()[-1]
    assert last.startswith("Error: ")
    assert cause in last
    assert not printed.out
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_an_input_is_never_overwritten(run_command, planted_files, tmp_path):
    (tmp_path / "log.csv").rename(tmp_path / "occurrences.csv")
    assert "would be overwritten" in run_command("discover . --out .", status=2).err


def test_a_failed_write_leaves_no_output(run_command, planted_files, tmp_path):
    (tmp_path / "out/occurrences.csv").mkdir(parents=True)
    assert "cannot write" in run_command("discover log.csv --out out", status=2).err
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["occurrences.csv"]


def test_a_catalogue_is_named_pruned_and_exported(run_command, planted_files, tmp_path):
    run_command("patterns name patterns.json 2 =wave")
    run_command("patterns drop patterns.json 1 --save-as fewer.json")
    assert len(recurra.load(tmp_path / "patterns.json")) == 2
    assert run_command("patterns list fewer.json").out.splitlines()[2].split()[:3] == ["2", "=wave", "4"]
    run_command("patterns export fewer.json =wave log.csv --by trip --out tables")
    assert len(read_rows(tmp_path / "tables/pattern-2-template.csv")) == 90
    aligned = read_rows(tmp_path / "tables/pattern-2-aligned.csv")
    assert (len(aligned), list(aligned[0])) == (4 * 90, ["occurrence", "recording", "time", "speed"])

    run_command("match log.csv --by trip --patterns fewer.json --out out")
    assert {(row["pattern"], row["name"]) for row in read_rows(tmp_path / "out/occurrences.csv")} == {
        ("2", "'=wave")
    }


def test_a_directory_resolves_to_its_patterns_file(run_command, planted_files, tmp_path):
    run_command("patterns name . 1 bump")
    assert "bump" in run_command("patterns list .").out
    assert "bump" in run_command("match log.csv --by trip --patterns . --out out").out


def test_match_applies_saved_patterns_to_new_trips(run_command, drive_directory, tmp_path):
    printed = run_command(
        [
            "match",
            str(drive_directory / "new.csv"),
            "--by=trip",
            f"--patterns={drive_directory}/patterns.json",
            "--out=out",
        ]
    )
    assert "Active but unmatched" in printed.out
    table = read_rows(tmp_path / "out/occurrences.csv")
    assert len({row["pattern"] for row in table}) >= 3
    assert {row["recording"] for row in table} == {"trip-09", "trip-10", "trip-11", "trip-12"}
    assert (tmp_path / "out/unmatched.csv").read_text().startswith("recording,start,stop,")


def test_extending_keeps_numbers_and_adds_the_new_trips(run_command, drive_directory, tmp_path):
    known = recurra.load(drive_directory / "patterns.json").rename(1, "first")
    known.save(tmp_path / "known.json")
    run_command(
        [
            "match",
            str(drive_directory / "new.csv"),
            "--by=trip",
            "--patterns=known.json",
            "--extend",
            "--out=out",
        ]
    )
    extended = recurra.load(tmp_path / "out/patterns.json")
    assert [pattern.label for pattern in extended[: len(known)]] == [pattern.label for pattern in known]
    added = sum(map(len, extended)) - sum(map(len, known))
    assert len(read_rows(tmp_path / "out/occurrences.csv")) == added > 10


@pytest.mark.parametrize(
    "shape",
    [
        "--recording b --start 250 --stop 340",
        "--recording b --start 125s --stop 170s",
        "--shape t/pattern-2-template.csv",
    ],
)
def test_match_finds_a_shape_and_saves_it(run_command, planted_files, tmp_path, shape):
    run_command("patterns export patterns.json 2 --out t")
    run_command(f"match log.csv --by trip {shape} --out out")
    run_command("match log.csv --by trip --patterns out/shape.json --out again")
    for directory in ("out", "again"):
        best = read_rows(tmp_path / directory / "occurrences.csv")[:4]
        positions = sorted((row["recording"], round(int(row["start"]) / 50) * 50) for row in best)
        assert positions == [("a", 250), ("a", 550), ("b", 250), ("b", 550)]


def test_the_module_runs_as_the_command():
    process = subprocess.run([sys.executable, "-m", "recurra", "nonsense"], capture_output=True, text=True)
    assert (process.returncode, process.stderr.count("\n")) == (2, 1)


def test_without_normalizing_a_shape_must_match_in_level_too(run_command, tmp_path):
    values = build_planted_log()[0].values.copy()
    values[500:] += 200
    np.save(tmp_path / "log.npy", values)
    for flag, starts in (("", {250, 550}), ("--no-normalize", {250})):
        run_command(f"match log.npy --start 250 --stop 340 {flag} --out out")
        assert {
            round(int(row["start"]) / 50) * 50 for row in read_rows(tmp_path / "out/occurrences.csv")
        } == starts


def test_a_channel_of_another_name_is_substituted_only_on_request(run_command, planted_files, tmp_path):
    (tmp_path / "other.csv").write_text((tmp_path / "log.csv").read_text().replace("speed", "pace"))
    line = "match other.csv --by trip --patterns patterns.json --out out"
    assert "no channel 'speed'" in run_command(line, status=2).err
    assert "Taking pace for speed." in run_command(f"{line} --channels pace").err
    run_command("match log.csv --by trip --patterns patterns.json --out named")
    assert read_rows(tmp_path / "out/occurrences.csv") == read_rows(tmp_path / "named/occurrences.csv") != []
