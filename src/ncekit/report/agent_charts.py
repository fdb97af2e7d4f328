"""The charts of an agent's training."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter, PercentFormatter

from ncekit.evaluation.returns import Curve, Trials
from ncekit.report.svg import BLUE, GREY, chart


@chart
def returns(axes: Axes, curve: Curve, trials: Trials) -> None:
    _along(axes, curve, curve.returns, "in training")
    axes.axhline(trials.untrained.value, color=GREY, linestyle="--", label="untrained")
    axes.set_ylabel("mean return")
    axes.legend()


@chart
def accuracy(axes: Axes, curve: Curve) -> None:
    _along(axes, curve, curve.accuracy, "this agent")
    axes.axhline(curve.chance or 0, color=GREY, linestyle="--", label="chance")
    axes.set(ylabel="true future picked", ylim=(0, None))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.legend()


def _along(axes: Axes, curve: Curve, values: list[float | None], name: str) -> None:
    steps, heights = np.array(curve.environment_steps), np.array(values, float)
    known = np.isfinite(heights)
    axes.plot(steps[known], heights[known], ".-", color=BLUE, label=name)
    axes.set(xlabel="environment steps", xlim=(0, None))
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
