"""The `ncekit` command: parse, call the library, print.

Commands import the library inside their functions, to keep --help quick.
"""

import os
import sys
import warnings
from collections.abc import Callable, Sequence
from contextlib import ExitStack, redirect_stderr, redirect_stdout
from functools import partial
from inspect import BoundArguments
from pathlib import Path
from typing import Any

from cyclopts import App, CycloptsError, Parameter

from ncekit import __version__
from ncekit.cli import commands, count, features, output
from ncekit.errors import InputError, InputWarning

SHARED = features.embed, features.predict, count.count
"""The commands that share out their files under torchrun, besides most of fit's."""


def build() -> App:
    app = App(
        name="ncekit",
        help="Features, labels and an honest verdict from recordings with few labels.",
        version=__version__,
        default_parameter=Parameter(negative=()),
        help_format="plaintext",  # Importing Markdown's parser would take a third of --help's time.
        help_epilogue="For a command's flags and an example, run: ncekit COMMAND --help",
        result_action="return_value",
    )
    commands.add_all(app)
    return app


def main(arguments: Sequence[str] | None = None) -> None:
    """Exit with 0 when done, 2 for bad input and 130 after Ctrl-C."""
    with warnings.catch_warnings():
        warnings.simplefilter("always", InputWarning)
        warnings.showwarning = partial(_show_once, set())
        try:
            command, bound, _ = build().parse_args(
                arguments, exit_on_error=False, print_error=False
            )
            if int(os.environ.get("WORLD_SIZE", 1)) > 1 and "MASTER_ADDR" in os.environ:
                _under_torchrun(command, bound)
            else:
                command(*bound.args, **bound.kwargs)
        except CycloptsError as error:
            output.complain(f"error: {error} See --help.")
            sys.exit(2)
        except (InputError, OSError) as error:
            output.complain(f"error: {error}")
            sys.exit(2)
        except MemoryError:
            output.complain("error: there isn't enough memory. Give the input in parts.")
            sys.exit(2)
        except KeyboardInterrupt:
            output.complain("Interrupted.")
            sys.exit(130)


def _under_torchrun(command: Callable[..., Any], bound: BoundArguments) -> None:
    """The first process speaks for all, and runs alone whatever isn't shared out."""
    from ncekit import processes

    with ExitStack() as stack:
        if not (first := os.environ.get("RANK") == "0"):
            nowhere = stack.enter_context(Path(os.devnull).open("w", encoding="utf-8"))
            stack.enter_context(redirect_stdout(nowhere))
            stack.enter_context(redirect_stderr(nowhere))
        if shared := getattr(command, "shared", command in SHARED):
            stack.enter_context(processes.joined())
        if first or shared:
            command(*bound.args, **bound.kwargs)


def _show_once(shown: set[str], message: Warning | str, *_: Any, **__: Any) -> None:
    """Print a warning, but not again when the same input is read a second time."""
    if str(message) not in shown:
        shown.add(str(message))
        output.complain(f"warning: {message}")
