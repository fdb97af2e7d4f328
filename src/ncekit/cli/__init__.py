"""The `ncekit` command: parse, call the library, print."""

import sys
import warnings
from collections.abc import Sequence
from typing import Any

from cyclopts import App, CycloptsError, Parameter

from ncekit import __version__
from ncekit.cli import commands, demo, output
from ncekit.errors import InputError, InputWarning

app = App(
    name="ncekit",
    help="Features, labels and an honest verdict from recordings with few labels.",
    version=__version__,
    default_parameter=Parameter(negative=()),
    result_action="return_value",
)
fit = App(name="fit", help="Train a model on unlabelled data.", sort_key=1)
fit.command(commands.fit_cpc, name="cpc")
app.command(demo.demo, sort_key=0)
app.command(fit)
app.command(commands.probe, sort_key=2)
app.command(commands.predict, sort_key=3)
app.command(commands.embed, sort_key=4)
app.command(commands.info, sort_key=5)


def main(arguments: Sequence[str] | None = None) -> None:
    """Exit with 0 when done, 2 for bad input and 130 after Ctrl-C."""
    with warnings.catch_warnings():
        warnings.simplefilter("always", InputWarning)
        warnings.showwarning = _show_warning
        try:
            command, bound, _ = app.parse_args(arguments, exit_on_error=False, print_error=False)
            command(*bound.args, **bound.kwargs)
        except CycloptsError as error:
            output.complain(f"error: {error} See --help.")
            sys.exit(2)
        except (InputError, OSError) as error:
            output.complain(f"error: {error}")
            sys.exit(2)
        except KeyboardInterrupt:
            output.complain("Interrupted.")
            sys.exit(130)


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    output.complain(f"warning: {message}")
