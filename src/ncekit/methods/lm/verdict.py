"""The verdict on a language model: whether it learned more than how common each word is."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ncekit.evaluation.intervals import Array, mean
from ncekit.outputs.drawing import BLUE, GREY, ORANGE, Axes, chart
from ncekit.outputs.metrics import Metrics
from ncekit.outputs.verdict import Check, Run, Verdict, conclude, no_lead, too_few, training

DISCOUNT, CLUSTER, LEAD, MIN_TOKENS, NEAR = 0.75, 64, 0.03, 200, 0.2


@dataclass(frozen=True)
class LogZ:
    """The distribution of log Z over the held-out tokens."""

    mean: float
    deviation: float
    edges: list[float]
    counts: list[int]
    shift: float = 0.0
    """What was subtracted from every score after training, and so from these."""

    @chart
    def histogram_chart(self, axes: Axes) -> None:
        """Plot the histogram of a language model's log Z over held-out tokens."""
        axes.stairs(np.divide(self.counts, sum(self.counts)), self.edges, fill=True, color=BLUE)
        axes.axvline(0, color=GREY, linestyle="--", label="normalised")
        axes.axvline(self.mean, color=ORANGE, label=f"mean: {self.mean:.2f}")
        axes.set(xlabel="log Z", ylabel="tokens")
        axes.yaxis.set_major_formatter("{x:.0%}")
        axes.legend()


@dataclass
class LanguageMetrics(Metrics):
    PAGE = "language.html"

    perplexities: dict[str, float]
    """Of the "model", and of "bigram" and "unigram" counts."""
    log_z: LogZ
    samples: list[str]

    def details(self) -> dict[str, Any]:
        log_z = {name: getattr(self.log_z, name) for name in ("mean", "deviation", "shift")}
        return {"perplexities": self.perplexities, "log_z": log_z}


@dataclass(frozen=True)
class HeldOutScores:
    """What a language model gives on held-out text, and the counts that its baselines need."""

    tokens: Array
    """Rows of held-out text. The next three are for all but the first of each."""
    logs: Array
    log_z: Array
    ends: Array
    """The probability of a line end, which is token 0."""
    training: float
    """The mean log-probability of some training tokens."""
    counts: Array
    known: Array
    """Rows of training text."""
    shift: float | None
    """None unless the objective normalises."""
    run: Run


def judge(e: HeldOutScores) -> tuple[Verdict, dict[str, float], LogZ]:
    """Compare a model with counts of words and pairs. Also return the perplexities and log Z."""
    shares = (e.counts + 0.5) / (e.counts + 0.5).sum()
    logs = {
        "model": e.logs.astype(float),
        "bigram": kneser_ney(e.known, e.tokens, len(shares)),
        "unigram": np.log(shares[e.tokens[:, 1:]]),
    }
    perplexities = {name: _perplexity(x.mean()) for name, x in logs.items()}
    counts, edges = np.histogram(values := e.log_z.astype(float), 40, _range(values))
    moments = float(values.mean()), float(values.std())
    log_z = LogZ(*moments, edges.tolist(), counts.tolist(), e.shift or 0.0)
    checks = [training(e.run), _check_unigram(e, logs), _check_bigram(logs)]
    checks += [_check_overfitting(e), _check_log_z(e, log_z)]
    verdict = conclude(
        checks,
        f"On held-out text its perplexity is {perplexities['model']:,.1f}, against "
        f"{perplexities['unigram']:,.1f} from how common each word is.",
        "That text lies between parts of the training text. Try ncekit score on other text.",
    )
    return verdict, perplexities, log_z


def kneser_ney(known: Array, asked: Array, words: int) -> Array:
    """Return each asked token's log-probability by a Kneser-Ney bigram model of the known rows."""
    pairs, counts = np.unique(known[:, :-1] * words + known[:, 1:], return_counts=True)
    first, second = np.divmod(pairs, words)
    novelty = np.bincount(second, minlength=words) + 0.5
    lower = (novelty / novelty.sum())[asked[:, 1:]]
    totals, kinds = (np.bincount(first, x, words)[asked[:, :-1]] for x in (counts, None))
    wanted = asked[:, :-1] * words + asked[:, 1:]
    places = pairs.searchsorted(wanted).clip(max=len(pairs) - 1)
    discounted = np.where(pairs[places] == wanted, counts[places] - DISCOUNT, 0)
    smoothed = (discounted + DISCOUNT * kinds * lower) / np.maximum(totals, 1)
    return np.asarray(np.log(np.where(totals, smoothed, lower)))


def _check_unigram(e: HeldOutScores, logs: dict[str, Array]) -> Check:
    finding = (
        f"The perplexity is {_perplexity(logs['model'].mean()):,.1f}, and the words' frequencies "
        f"alone give {_perplexity(logs['unigram'].mean()):,.1f}."
    )
    if e.logs.size < MIN_TOKENS:
        return too_few("frequencies", e.logs.size, MIN_TOKENS, "tokens", "Give more text.")
    # Lines of one length are easy to predict, so only the choice among words counts.
    gains = logs["model"] - np.log1p(-e.ends.clip(max=1 - 1e-6))
    gains -= logs["unigram"] - np.log1p(-e.counts[0] / (e.counts + 0.5).sum())
    if (words := e.tokens[:, 1:] > 0).any() and _is_clear_gain(gains[words]):
        return Check("frequencies", "pass", finding)
    advice = "Give more text, or lower --learning-rate. The order of these words may say nothing."
    return no_lead("frequencies", e.run, finding, "Line ends aside, that is no clear lead.", advice)


def _check_bigram(logs: dict[str, Array]) -> Check:
    finding = f"Counting pairs of words gives {_perplexity(logs['bigram'].mean()):,.1f}."
    if _is_clear_gain(logs["model"] - logs["bigram"]):
        return Check("bigrams", "pass", finding)
    return Check("bigrams", "note", finding, "The model isn't clearly better: train for longer.")


def _check_overfitting(e: HeldOutScores) -> Check:
    finding = f"On training text the perplexity is {_perplexity(e.training):,.1f}."
    if e.training - e.logs.mean() > np.log(2.5):
        advice = "It is memorising: more text would help more than more time."
        return Check("overfitting", "note", finding, advice)
    return Check("overfitting", "pass", finding)


def _check_log_z(e: HeldOutScores, log_z: LogZ) -> Check:
    finding = f"log Z is {log_z.mean:.2f} on average, with a deviation of {log_z.deviation:.2f}."
    if e.shift is None:
        return Check("normaliser", "pass", f"{finding} Only binary NCE pulls it to 0.")
    finding += f" Its mean on training text, {e.shift:.2f}, has been taken off."
    if abs(log_z.mean) > NEAR:
        advice = "Raw scores aren't yet log-probabilities. Train for longer, or raise --num-noise."
        return Check("normaliser", "note", finding, advice)
    return Check("normaliser", "pass", f"{finding} Raw scores are near log-probabilities.")


def _is_clear_gain(gains: Array) -> bool:
    """Tell whether the tokens' mean gain in log-probability is surely positive, and not tiny."""
    lead = mean(gains.ravel(), CLUSTER, 0.99)
    return lead.low > 0 and lead.value > LEAD


def _perplexity(log: float) -> float:
    return float(np.exp(min(-log, 700)))


def _range(values: Array) -> tuple[float, float]:
    """Return the range of log Z's histogram, which always includes 0."""
    low, high = np.quantile(values, [0.002, 0.998])
    return min(float(low), -0.5), max(float(high), 0.5)
