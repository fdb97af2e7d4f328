"""A trained agent, and the verdict on it. Importing this needs no extra.

A record has a row for each rollout: the environment steps so far, the episodes that ended, the sum
of their returns, the accuracy of CPC, and its chance level. The last two are NaN without CPC.
"""

from contextlib import nullcontext
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from torch import nn

from ncekit.errors import InputError, need_extra
from ncekit.evaluation.intervals import Array, Estimate, mean
from ncekit.outputs import folder, verdict
from ncekit.outputs.drawing import BLUE, GREY, Axes, chart
from ncekit.outputs.metrics import Metrics
from ncekit.outputs.verdict import Check, Run, Verdict
from ncekit.training.hardware import choose_device, seeded
from ncekit.training.network import StoredNetwork
from ncekit.training.task import Tensors

if TYPE_CHECKING:
    from ncekit.methods.agent.policy import Policy, PolicySpec

POINTS, RECENT_EPISODES, RECENT_ROLLOUTS, LEAD = 50, 32, 8, 1.5
# The actor and the critic know their one encoder by these prefixes too. It is stored once.
ENCODER_ALIASES = ("pi_", "vf_")


@dataclass(frozen=True)
class Returns:
    """Mean returns of episodes that training never saw, with 95% intervals."""

    untrained: Estimate
    drawn: Estimate
    likeliest: Estimate
    episodes: list[int]

    @classmethod
    def of(cls, *returns: Array) -> "Returns":
        untrained, drawn, likeliest = map(mean, returns)
        return cls(untrained, drawn, likeliest, list(map(len, returns)))

    def rows(self) -> list[tuple[str, str, int]]:
        """Return the name, the return and the number of episodes of each row of the report."""
        names = "Untrained", "Trained, drawing its actions", "Trained, taking the likeliest action"
        shown = map(_format, (self.untrained, self.drawn, self.likeliest))
        return list(zip(names, shown, self.episodes, strict=False))


@dataclass(frozen=True)
class TrainingCurve:
    """Means over equal stretches of training. A return is None where no episode ended."""

    environment_steps: list[int]
    returns: list[float | None]
    accuracy: list[float | None]
    chance: float | None

    @classmethod
    def of(cls, record: Array) -> "TrainingCurve":
        parts = [part for part in np.array_split(record, POINTS) if len(part)]
        return cls(
            [int(part[-1, 0]) for part in parts],
            [_mean_return(part) for part in parts],
            [_finite_mean(part[:, 3]) for part in parts],
            _finite_mean(record[:, 4]),
        )

    @chart
    def returns_chart(self, axes: Axes, trials: Returns) -> None:
        """Plot an agent's mean return during training, beside the untrained agent's."""
        self._plot(axes, self.returns, "in training")
        axes.axhline(trials.untrained.value, color=GREY, linestyle="--", label="untrained")
        axes.set_ylabel("mean return")
        axes.legend()

    @chart
    def accuracy_chart(self, axes: Axes) -> None:
        """Plot how often an agent's CPC loss picked the true future during training."""
        self._plot(axes, self.accuracy, "this agent")
        axes.axhline(self.chance or 0, color=GREY, linestyle="--", label="chance")
        axes.set(ylabel="true future picked", ylim=(0, None))
        axes.yaxis.set_major_formatter(lambda x, _: f"{100 * x:g}%")
        axes.legend()

    def _plot(self, axes: Axes, values: list[float | None], name: str) -> None:
        from matplotlib.ticker import EngFormatter

        steps, heights = np.array(self.environment_steps), np.array(values, float)
        known = np.isfinite(heights)
        axes.plot(steps[known], heights[known], ".-", color=BLUE, label=name)
        axes.set(xlabel="environment steps", xlim=(0, None))
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))


@dataclass
class AgentMetrics(Metrics):
    PAGE = "agent.html"

    trials: Returns
    curve: TrainingCurve

    def findings(self) -> list[tuple[str, str]]:
        return [("Return", f"{_format(self.trials.likeliest)}, taking the likeliest action")]

    def details(self) -> dict[str, Any]:
        return {"returns": asdict(self.trials), "curve": asdict(self.curve)}


@dataclass(frozen=True)
class TrainedAgent(StoredNetwork):
    """A trained policy with its metrics, as a model folder holds it."""

    INSIDE, METRICS = "agent", AgentMetrics

    metrics: AgentMetrics
    spec: "PolicySpec"
    policy: "Policy"

    def act(self, observation: Any, state: Any, rng: np.random.Generator | None) -> tuple[Any, Any]:
        """Return an action and the next state. The action is drawn if `rng` is given."""
        shapes = [np.shape(x) for x in state] if isinstance(state, tuple) else None
        if state is not None and shapes != 2 * [self.policy.lstm_hidden_state_shape]:
            raise InputError("state must be None at an episode's start, and then what act gave.")
        vector, device = self.spec.vector(observation), self.policy.device
        with nullcontext() if rng is None else seeded(int(rng.integers(2**63)), device=device):
            action, state = self.policy.predict(vector, state, deterministic=rng is None)
        return self.spec.actions.convert(action), state

    def layout(self) -> "PolicySpec":
        return self.spec

    def weights(self) -> Tensors:
        return {
            k: x for k, x in self.policy.state_dict().items() if not k.startswith(ENCODER_ALIASES)
        }

    @classmethod
    def restore(cls, stored: folder.StoredModel, device: str, **modules: nn.Module) -> Self:
        need_extra("agent", "An agent", "sb3_contrib")
        from ncekit.methods.agent.policy import PolicySpec

        place, spec = choose_device(device), stored.section("network", PolicySpec)
        with seeded(0):
            policy = spec.build()
        shared = {k: x for k, x in stored.weights.items() if k.startswith("features_extractor.")}
        with stored.loading_weights(has_user_modules=False):
            aliases = {alias + k: x for alias in ENCODER_ALIASES for k, x in shared.items()}
            policy.load_state_dict(stored.weights | aliases)
        return cls(stored.decode_metrics(AgentMetrics), spec, policy.to(place))


def recent_return(record: Array) -> float | None:
    """Return the mean return of the latest episodes, or None if none has ended."""
    enough = np.searchsorted(record[::-1, 1].cumsum(), RECENT_EPISODES) + 1
    return _mean_return(record[-enough:])


def give_verdict(run: Run, trials: Returns, record: Array, goal: float | None) -> Verdict:
    """Give the verdict on an agent. `goal` is the return at which the task counts as solved."""
    found = [
        verdict.training(run, "The last weights are kept."),
        _check_gain(trials),
        _check_likeliest(trials),
        _check_goal(trials, goal),
        _check_prediction(record[-RECENT_ROLLOUTS:]),
    ]
    return verdict.conclude(
        [check for check in found if check],
        "On new episodes the agent earns more than it did untrained.",
        "One run can't tell whether CPC helped. Compare several seeds with and without "
        "--cpc-weight 0.",
    )


def _check_gain(trials: Returns) -> Check:
    """Check that training raised the return.

    Both agents draw their actions: a fixed action can beat random ones without any learning.
    """
    before, after = trials.untrained, trials.drawn
    finding = f"Drawing its actions it earns {_format(after)}, and untrained {_format(before)}."
    if after.low > before.high:
        return Check("return", "pass", finding)
    advice = "Train for longer. If the return stays flat, it may never have found a reward."
    if after.value > before.value:
        return Check("return", "doubt", f"{finding} That is no clear lead.", advice)
    return Check("return", "fail", f"{finding} That is no gain.", advice)


def _check_likeliest(trials: Returns) -> Check | None:
    if trials.likeliest.high >= trials.drawn.low:
        return None
    finding = "It earns less when it always takes the likeliest action."
    return Check("likeliest action", "note", finding, "Pass rng to act, to draw actions.")


def _check_goal(trials: Returns, goal: float | None) -> Check | None:
    if goal is None:
        return None
    if max(trials.drawn.value, trials.likeliest.value) >= goal:
        return Check("goal", "pass", f"It reaches the environment's goal of {goal:,g}.")
    finding = f"It is short of the environment's goal of {goal:,g}."
    return Check("goal", "note", finding, "Train for longer.")


def _check_prediction(record: Array) -> Check | None:
    accuracy, chance = _finite_mean(record[:, 3]), _finite_mean(record[:, 4])
    if accuracy is None or chance is None:
        return None
    finding = f"It picks the true future {accuracy:.1%} of the time, and chance is {chance:.1%}."
    if accuracy > LEAD * chance:
        return Check("prediction", "pass", finding)
    return Check("prediction", "note", finding, "With so little foreseen, CPC is unlikely to help.")


def _mean_return(record: Array) -> float | None:
    episodes, total = record[:, 1:3].sum(0)
    return float(total / episodes) if episodes else None


def _finite_mean(values: Array) -> float | None:
    known = values[np.isfinite(values)]
    return float(known.mean()) if len(known) else None


def _format(estimate: Estimate) -> str:
    largest = max(abs(estimate.low), abs(estimate.high))
    places = int(np.clip(2 - np.floor(np.log10(largest or 100)), 0, 9))
    return f"{estimate.value:,.{places}f} ± {estimate.high - estimate.value:,.{places}f}"
