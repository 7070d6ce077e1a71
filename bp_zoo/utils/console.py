"""Progress bars and notes, on standard error."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from bp_zoo.utils.text import printable

console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def note(text: str) -> None:
    console.print(printable(text))


@contextmanager
def progress(title: str, total: int, done: int = 0, *, show: bool = True) -> Iterator[Callable[[int], None]]:
    """Yield a function that advances a bar, which is drawn on terminals only."""
    columns = (TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn(), TimeRemainingColumn())
    hidden = not (show and console.is_terminal)
    with Progress(*columns, console=console, transient=True, disable=hidden, refresh_per_second=2) as bar:
        task = bar.add_task(printable(title), total=total, completed=done)
        yield lambda count: bar.advance(task, count)
