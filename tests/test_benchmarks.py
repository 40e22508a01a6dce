"""The benchmark of the interfaces leaves none out."""

import inspect
from pathlib import Path

import pytest

import recurra
from recurra.cli import build_application
from recurra.methods.registry import METHODS


@pytest.fixture
def job_names(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "benchmarks")
    from jobs import TABLES

    return {job.name for _, jobs in TABLES.values() for job in jobs}


def list_commands(group, path):
    if not getattr(group, "commands", None):
        return [path]
    return [
        command_path
        for name, command in group.commands.items()
        for command_path in list_commands(command, f"{path} {name}")
    ]


def test_every_function_has_a_job(job_names):
    functions = {name for name in recurra.__all__ if inspect.isfunction(getattr(recurra, name))}
    assert functions - {name.split()[0] for name in job_names} == set()


def test_every_method_has_a_job(job_names):
    default = inspect.signature(recurra.discover).parameters["method"].default
    assert {f"discover {method}" for method in METHODS if method != default} - job_names == set()


def test_every_command_has_a_job(job_names):
    assert set(list_commands(build_application(), "recurra")) - job_names == set()
