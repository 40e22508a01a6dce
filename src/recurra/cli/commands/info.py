"""`recurra info`: show how files are read."""

import typer

from recurra.cli.inputs import Files, InputOptions
from recurra.cli.options import Threads, with_option_groups
from recurra.cli.outputs import print_result

app = typer.Typer()


@app.command("info")
@with_option_groups
def show_info(files: Files, reading: InputOptions, threads: Threads = None) -> None:
    """Show how files are understood: their form, times, channels and gaps, and what is left out."""
    from recurra.io.inspection import inspect_files
    from recurra.report.log_summary import format_log_summary

    logs, skipped_notes = inspect_files(files, threads=threads, **reading.to_arguments())
    print_result("\n\n".join(f"{heading}\n{format_log_summary(log, threads)}" for heading, log in logs))
    for note in skipped_notes:
        print_result(note)
