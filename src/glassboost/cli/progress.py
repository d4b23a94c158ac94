"""Show training progress: a bar on a terminal, and otherwise ten plain lines."""

from rich import progress
from rich.console import Console

from glassboost.cli.messages import say
from glassboost.events import Event, Listener, Run

_N_LINES = 10


class Progress(Listener):
    keeps_arrays = False

    def __init__(self, n_rounds: int) -> None:
        self._n_rounds = n_rounds
        self._scores: dict[str, float] = {}
        console = Console(stderr=True)
        self._bar = progress.Progress(
            progress.BarColumn(bar_width=24),
            progress.MofNCompleteColumn(),
            progress.TimeRemainingColumn(),
            progress.TextColumn("{task.description}", markup=False),
            console=console,
            transient=True,
            disable=not console.is_interactive,
        )
        self._task = self._bar.add_task("", total=n_rounds)

    def wants(self, keyword: str, iteration: int | None) -> bool:
        return keyword == "metric"

    def start(self, run: Run) -> None:
        self._bar.start()

    def handle(self, event: Event) -> None:
        self._scores |= {f"{event.dataset} {name}": value for name, value in event.array.tolist()}

    def end_round(self, iteration: int) -> None:
        done, total = iteration + 1, self._n_rounds
        scores = "  ".join(f"{name} {value:.5g}" for name, value in self._scores.items())
        self._bar.update(self._task, completed=done, description=scores)
        if self._bar.disable and done * _N_LINES // total > iteration * _N_LINES // total:
            say(f"{done:>{len(str(total))}}/{total}  {scores}")

    def finish(self, error: BaseException | None) -> None:
        if not self._bar.disable:
            self._bar.stop()
