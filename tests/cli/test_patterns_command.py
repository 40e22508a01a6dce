"""`recurra patterns` never overwrites another file."""

import pytest
from worn_machines import simulate_machine

import recurra
from recurra.cli import main


@pytest.mark.parametrize("change", [["name", "1", "launch"], ["drop", "2"]])
def test_a_copy_never_replaces_a_log(tmp_path, monkeypatch, change):
    monkeypatch.chdir(tmp_path)
    simulate_machine(trips=2)[1].save("patterns.json")
    (log := tmp_path / "log.csv").write_text("a\n1\n")
    command = ["patterns", change[0], "patterns.json", *change[1:], "--save-as"]
    assert [main([*command, name]) for name in ("log.csv", "copy.json", "copy.json")] == [2, 0, 0]
    assert log.read_text() == "a\n1\n"
    assert len(recurra.load("copy.json")) == (2 if change[0] == "name" else 1)


def test_an_edit_through_a_symbolic_link_changes_its_target(tmp_path):
    target, link = tmp_path / "found" / "patterns.json", tmp_path / "current.json"
    worn(trips=2)[1].save(target)
    link.symlink_to(target)
    assert main(["patterns", "name", str(link), "1", "launch"]) == 0
    assert link.is_symlink()
    assert recurra.load(target).numbered(1).name == "launch"
