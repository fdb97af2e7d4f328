"""Every command, under the job that it serves, with an example for its help."""

from collections.abc import Callable
from typing import NamedTuple

from cyclopts import App, Group

from ncekit import catalogue
from ncekit.cli import (
    cache,
    count,
    demo,
    features,
    finding,
    fit,
    inspection,
    label,
    scoring,
    statistics,
    text,
)


class Command(NamedTuple):
    function: Callable[..., None]
    example: str
    """Its arguments."""


OWN = "Train features, and use them step by step"
JOBS = {
    "Start here": [
        Command(demo.demo, "-o ncekit-demo"),
        Command(inspection.inspect, "recordings --labels labels.csv"),
    ],
    "Label many recordings from a few": [
        Command(label.label, "recordings --labels labels.csv -o labelled"),
        Command(finding.review, "classic recordings --labels labels.csv"),
        Command(finding.suggest, "classic recordings -n 50 -o todo.csv"),
        Command(finding.search, "classic field --like owl.wav -n 20 -o hits.csv"),
        Command(features.predict, "labelled/classifier new-recordings -o labels.csv"),
        Command(count.count, "detector field --by day -o counts.csv"),
    ],
    OWN: [
        Command(features.probe, "model labels.csv --target word -o classifier"),
        Command(features.embed, "model recordings -o features.npz"),
        Command(features.export, "classifier -o classifier.onnx"),
        Command(text.nearest, "vectors whale"),
    ],
    "Monitor a machine, after fit cpc": [
        Command(scoring.score, "pump today.csv --per row -o surprise.csv"),
        Command(scoring.watch, "pump --false-alarms-per-day 2 < feed.csv"),
        Command(scoring.calibrate, "pump last-week.csv -o pump-new"),
    ],
    "Analyse a table": [
        Command(statistics.mi, "titanic.csv --y survived"),
        Command(statistics.sample, "density -n 1000 -o samples.csv"),
    ],
    "Look after models": [Command(fit.info, "model"), Command(cache.cache, "--clear")],
}
TRAINING_DATA = {"files": "my-data", "table": "sales.csv", "environment": "CartPole-v1"}


def add_all(app: App) -> None:
    groups = {job: Group(job, sort_key=place) for place, job in enumerate(JOBS)}
    for job, commands in JOBS.items():
        for place, (function, example) in enumerate(commands, 1):
            epilogue = _example(f"{function.__name__} {example}")
            app.command(function, group=groups[job], sort_key=place, help_epilogue=epilogue)
    methods = App(
        name="fit",
        help="Train a model on unlabelled data.",
        group=groups[OWN],
        sort_key=0,
        help_epilogue=_example("fit cpc recordings -o model --minutes 1"),
    )
    for place, (name, method) in enumerate(catalogue.METHODS.items()):
        epilogue = _example(f"fit {name} {TRAINING_DATA[method.takes]} -o model")
        methods.command(fit.command(name), name=name, sort_key=place, help_epilogue=epilogue)
    app.command(methods)


def _example(arguments: str) -> str:
    return f"Example: ncekit {arguments}"
