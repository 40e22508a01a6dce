"""The entry point of the `recurra` command. `commands/` has the commands; other modules are shared."""

import gc
import logging
import sys
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from importlib import import_module
from typing import Annotated, Any

import typer

from recurra import __version__
from recurra.cli.commands import COMMANDS
from recurra.cli.interrupts import INTERRUPTED_STATUS, handle_interrupts
from recurra.cli.outputs import print_notice
from recurra.errors import InputError

BAD_INPUT_STATUS = 2


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command line, and return its exit status: 0, 2 for bad input, or 130 after Ctrl-C.

    Without `arguments` it runs the process's own, and Ctrl-C ends the process.
    """
    if arguments is not None:
        return _run_command(arguments, nullcontext())
    status = _run_command(sys.argv[1:], handle_interrupts())
    gc.freeze()  # The process is about to end, and a last collection of Numba's objects would take 0.2 s.
    return status


def _run_command(arguments: Sequence[str], interrupts: AbstractContextManager[None]) -> int:
    try:
        with interrupts, _print_log_messages():
            status = (
                build_application().main(
                    list(arguments) or ["--help"], prog_name="recurra", standalone_mode=False
                )
                or 0
            )
    except InputError as error:
        return _report_error(str(error))
    except typer.TyperException as error:
        context = getattr(error, "ctx", None)
        usage = f"see `{context.command_path if context else 'recurra'} --help`"
        return _report_error(f"{error.format_message().rstrip('.')}; {usage}")
    except MemoryError:
        return _report_error("out of memory; choose fewer files or channels")
    except KeyboardInterrupt, typer.Abort:
        status = INTERRUPTED_STATUS
    if status == INTERRUPTED_STATUS:
        print_notice("\nInterrupted.")
    return status


def build_application() -> Any:
    """Build the root command, with all subcommands."""
    root = typer.Typer(
        add_completion=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    )
    root.callback()(_run_root)
    for module in COMMANDS:
        root.add_typer(import_module(f"{__name__}.commands.{module}").app)
    return _set_short_help(typer.main.get_command(root))


def _set_short_help(group: Any) -> Any:
    """Set each command's short help to the first line of its help, which Typer would truncate."""
    for command in getattr(group, "commands", {}).values():
        _set_short_help(command).short_help = (command.help or "").partition("\n")[0]
    return group


def _show_version(is_requested: bool) -> None:
    if is_requested:
        print(f"recurra {__version__}")
        raise typer.Exit


def _run_root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Find what keeps happening in long sensor logs, and what follows from it.

    Start with `recurra demo`, then `recurra discover LOG.csv --out out`.
    """


def _report_error(message: str) -> int:
    print_notice(f"Error: {' '.join(message.splitlines())}")
    return BAD_INPUT_STATUS


class _DeduplicatingHandler(logging.Handler):
    """Print each distinct message once: with a cold cache, every kernel logs that it is compiling."""

    def __init__(self) -> None:
        super().__init__()
        self.printed_messages: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        if (message := record.getMessage()) not in self.printed_messages:
            self.printed_messages.add(message)
            print_notice(message)


@contextmanager
def _print_log_messages() -> Iterator[None]:
    logger, handler = logging.getLogger("recurra"), _DeduplicatingHandler()
    level = logger.level
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
