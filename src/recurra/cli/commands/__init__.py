"""The commands: a module for each, or for each group of them.

A module defines `app = typer.Typer()` with `@app.command()` functions; `typer.Typer(name=..., help=...)`
makes a group. All are imported for `--help`, so each imports heavy modules only inside its commands. A
command reports bad input by raising `InputError`.
"""

COMMANDS = (
    "demo",
    "discover",
    "events",
    "match",
    "patterns",
    "features",
    "anomalies",
    "trend",
    "rules",
    "info",
    "evaluation",
)
"""The modules, in the order of the help."""
