"""Progress on standard error: a bar in a terminal, and an occasional line in a log."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

SECONDS_BETWEEN_LINES = 15
_stages: list[tuple[str | None, Callable[..., None]]] = []


@contextmanager
def stage(
    title: str | None, update: Callable[..., None], start: float, end: float
) -> Iterator[None]:
    """Make inner progress one stage of an outer bar, in place of a bar of its own.

    Within the block, progress with this title (or any, for None) moves the outer bar's `update`
    from `start` to `end`.
    """
    _stages.append(entry := (title, lambda part, *_: update(start + (end - start) * min(part, 1))))
    try:
        yield
    finally:
        _stages.remove(entry)
    update(end)


@contextmanager
def progress(title: str | None, done: float = 0.0) -> Iterator[Callable[..., None]]:
    """Show progress within the block, which gets a function `update(fraction, note="")`.

    `done` is the fraction that an earlier run covered. Without a title, nothing is shown.
    """
    if title is None or _stages:
        updates = (update for name, update in _stages[-1:] if title and name in (title, None))
        yield next(updates, lambda *_: None)
        return
    console = Console(stderr=True)
    live = console.is_terminal or console.is_jupyter
    columns = (
        TextColumn(title),
        BarColumn(bar_width=24),
        TaskProgressColumn(),
        TextColumn("{task.description}", markup=False),
    )
    bar = Progress(*columns, console=console, transient=True, refresh_per_second=2)
    task = bar.add_task("", total=1.0)
    began = printed = time.monotonic()

    def update(fraction: float, note: str = "") -> None:
        nonlocal printed
        now, fraction = time.monotonic(), min(fraction, 1.0)
        if fraction <= done:
            return
        minutes, seconds = divmod(round((now - began) * (1 - fraction) / (fraction - done)), 60)
        text = f"{minutes}:{seconds:02} left  {note}".strip()
        if live:
            bar.update(task, completed=fraction, description=text)
        elif now - printed >= SECONDS_BETWEEN_LINES:
            console.print(f"{title} {fraction:.0%}  {text}", markup=False, soft_wrap=True)
            printed = now

    with bar if live else nullcontext():
        yield update


def announce(text: str) -> None:
    """Say on standard error what long work is about to begin."""
    Console(stderr=True).print(text, markup=False, highlight=False, soft_wrap=True)
