"""Results as text or JSON on standard output, and complaints on standard error."""

from __future__ import annotations

import json
import shutil
import sys
import textwrap
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

if TYPE_CHECKING:
    from ncekit.encoders.export import Exported
    from ncekit.encoders.passes.passes import Written
    from ncekit.evaluation.detection import ClassScores, Detection
    from ncekit.evaluation.scores import Evaluation
    from ncekit.labelling.probe import ProbeResult
    from ncekit.methods.lm.network import LineScores
    from ncekit.outputs.metrics import Metrics

MARKS = {"pass": "ok", "note": "note", "doubt": "DOUBT", "fail": "FAIL"}

CLASS_TITLES = ["marks", "average precision", "threshold", "precision", "recall"]


def say(text: str = "", lead: str = "") -> None:
    """Print `lead` and `text`, wrapped under the text's first letter in a terminal."""
    width = min(shutil.get_terminal_size().columns, 100) if sys.stdout.isatty() else sys.maxsize
    lines = textwrap.wrap(
        text, max(width - len(lead), 20), break_long_words=False, break_on_hyphens=False
    )
    for number, line in enumerate(lines or [""]):
        _print((" " * len(lead) if number else lead) + line, sys.stdout)


def complain(text: str) -> None:
    _print(text, sys.stderr)


def show_model(metrics: Metrics, folder: Path, as_json: bool) -> None:
    from ncekit.outputs.folder import report_of

    verdict, run, facts = metrics.verdict, metrics.run, metrics.facts()
    if as_json:
        print_json(
            {
                "steps": run.steps,
                "seconds": run.seconds,
                "ending": run.ending,
                "skipped": metrics.skipped,
                "verdict": verdict.outcome,
                "summary": verdict.summary,
                "advice": verdict.advice,
                "checks": [asdict(check) for check in verdict.checks],
                "about": facts,
                **metrics.details(),
            }
        )
        return
    for name, fact in [*facts.items(), *metrics.findings()]:
        say(fact, f"{name:<10}")
    say(str(report_of(folder, metrics)), f"{'Report':<10}")
    say()
    for check in verdict.checks:
        advice = check.advice if check.advice != verdict.advice else ""
        say(f"{check.finding} {advice}", f"  {MARKS[check.status]:<6}{check.name:<18}")
    say()
    say(f"Verdict: {verdict.outcome}. {verdict.summary}")
    say(verdict.advice)


def show_probe(result: ProbeResult, model: Path, classifier: Path | None, as_json: bool) -> None:
    from ncekit.outputs.folder import report_of

    metrics = result.classifier._encoder.metrics
    [scores] = metrics.probes
    if as_json:
        print_json({name: x for name, x in vars(result).items() if name != "classifier"})
        if classifier is not None and scores.keeping and scores.question.keep == "first":
            complain(f"note: {scores.keeping}")
        return
    _show_scores(scores)
    say()
    if home := next((x for x in (model, classifier) if x is not None and x.is_dir()), None):
        say(str(report_of(home, metrics)), "Report      ")
    if result.skipped:
        say(counted(len(result.skipped), "file"), "Skipped     ")
    if classifier is not None:
        say(result.classifier._head.describe(), "Classifier  ")
        say(f"ncekit predict {classifier} DATA -o predictions.csv", "Next        ")


def show_written(written: Written, path: Path, as_json: bool) -> None:
    if as_json:
        print_json(asdict(written))
        return
    if not written.recordings:
        return
    skipped = f" Skipped {counted(len(written.skipped), 'file')}." if written.skipped else ""
    rows, recordings = counted(written.rows, "row"), counted(written.recordings, "input")
    say(f"Wrote {rows} for {recordings} to {path}.{skipped}")


def show_exported(exported: Exported, path: Path, as_json: bool) -> None:
    from ncekit.outputs.metrics import duration

    chunk = exported.chunk
    each, how = ("second of input", f", in chunks of {duration(chunk)}") if chunk else ("image", "")
    summary = (
        f"Wrote {path}: {exported.bytes / 1e6:.3g} MB. In onnxruntime it is within "
        f"{exported.difference:.1g} of PyTorch. Each {each} takes "
        f"{duration(exported.cost)} of one core{how}."
    )
    show_summary(summary, asdict(exported), as_json)


def show_perplexity(scored: LineScores, path: Path, as_json: bool) -> None:
    show_written(scored, path, as_json)
    if not as_json and scored.perplexity is not None:
        say(
            f"Perplexity: {scored.perplexity:,.1f}, from the full softmax, over "
            f"{counted(scored.tokens, 'token')}, of which {scored.unknown:,} are <unk>."
        )


def show_nearest(words: list[tuple[str, float]], as_json: bool) -> None:
    if as_json:
        print_json({"words": dict(words)})
        return
    for word, cosine in words:
        say(word, f"{cosine:6.3f}  ")


def show_summary(summary: str, values: dict[str, Any], as_json: bool) -> None:
    if as_json:
        print_json(values)
    else:
        say(summary)


def _show_scores(probe: Evaluation) -> None:
    say(f"{probe.question.target}: {probe.describe()}")
    say()
    width, named = max(8, len(probe.title)), 1 + max(25, *map(len, probe.names.values()))
    titles = f"{probe.title:>{width}}   {'95% interval':<19}{probe.lead_title}"
    _print(f"  {'':<{named}}{titles}".rstrip(), sys.stdout)
    for name, x in probe.scores.items():
        interval = f"{probe.show(x.low)} to {probe.show(x.high)}"
        row = f"  {probe.names[name]:<{named}}{probe.show(x.value):>{width}}   {interval:<19}"
        _print((row + probe.show_lead(name)).rstrip(), sys.stdout)
    say()
    if probe.curve:
        title = "labels a class" if probe.metric == "accuracy" else "labels"
        named = max(14, *map(len, probe.scores))
        _print(f"  {title:<{named}}" + "".join(f"{n:>7,}" for n in probe.curve.labels), sys.stdout)
        for name, values in probe.curve.values.items():
            _print(
                f"  {name:<{named}}" + "".join(f"{probe.show(x):>7}" for x in values), sys.stdout
            )
        say()
    if detection := probe.detection:
        show_classes(detection.classes)
        _show_tradeoff(detection)
    if mistakes := probe.confusion and probe.confusion.mistakes(3):
        say(
            "Commonest mistakes: "
            + "; ".join(f"{a} taken for {b} ({n:,})" for a, b, n in mistakes)
            + "."
        )
    say(probe.summary)


def _show_tradeoff(detection: Detection) -> None:
    rows = {"threshold": "g", "marks found": ".0%", "false alarms an hour": ",.1f"}
    for (title, form), *values in zip(rows.items(), *detection.choices(), strict=True):
        _print(f"  {title:<20}" + "".join(f" {x:>10{form}}" for x in values), sys.stdout)
    say()
    say(detection.describe())


def show_classes(classes: dict[str, ClassScores]) -> None:
    named = max(map(len, ["class", *classes]))
    for name, cells in [
        ("class", CLASS_TITLES),
        *((name, x.cells()) for name, x in classes.items()),
    ]:
        row = (f"{x:>{len(title) + 3}}" for x, title in zip(cells, CLASS_TITLES, strict=True))
        _print(f"  {name:<{named}}" + "".join(row), sys.stdout)
    say()


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def print_json(value: dict[str, Any]) -> None:
    print(json.dumps(value, default=asdict))


def _print(text: str, stream: TextIO) -> None:
    """Control characters in a file name or a label are shown, and not obeyed."""
    safe = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
    encoding = stream.encoding or "utf-8"
    print(safe.encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True)
