"""One row of the comparison: how it is measured, and how it is held against its target."""

import operator
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Literal

ROOT = Path(__file__).parent.parent

Measure = Callable[[], float]

BOUNDS = {"<=": operator.le, "<": operator.lt, ">=": operator.ge}


def command(*words: object) -> Measure:
    """Each sample is the number that a fresh process prints."""
    return lambda: float(subprocess.check_output(list(map(str, words)), cwd=ROOT))


def probe(name: str, *words: object) -> Measure:
    """The same for the program `benches/<name>_probe.py`."""
    return command(sys.executable, "-m", f"benches.{name}_probe", *words)


@dataclass(frozen=True)
class Peer:
    name: str
    measure: Measure


@dataclass(frozen=True)
class Result:
    ours: float
    peers: float | None
    figure: float
    """What the target applies to."""


@dataclass(frozen=True)
class Row:
    name: str
    unit: str
    ours: Measure
    peer: Peer | None = None
    target: float | None = None
    bound: Literal["<=", "<", ">="] = "<="
    figure: Literal["ratio", "difference", "ours"] = "ratio"
    """Without a peer, the figure is always ours."""
    runs: int = 9

    def run(self, runs: int) -> Result:
        if self.peer is None:
            figure = median(self.ours() for _ in range(runs))
            return Result(figure, None, figure)
        ours: list[float] = []
        peers: list[float] = []
        sides = [(self.ours, ours), (self.peer.measure, peers)]
        for _ in range(runs):
            for measure, samples in sides:
                samples.append(measure())
            sides.reverse()
        figures = {
            "ratio": map(operator.truediv, ours, peers),
            "difference": map(operator.sub, ours, peers),
            "ours": iter(ours),
        }
        return Result(median(ours), median(peers), median(figures[self.figure]))

    def show(self, figure: float) -> str:
        if self.peer is None or self.figure == "ours":
            return f"{figure:.1f} {self.unit}"
        return f"{figure:.2f}x" if self.figure == "ratio" else f"{figure:+.1f} {self.unit}"

    def meets_target(self, result: Result) -> bool:
        return self.target is None or BOUNDS[self.bound](result.figure, self.target)
