"""The horizon, the source of negatives and their number, each varied alone at equal steps."""

from pathlib import Path

from common import TASKS, header, parser, row

import ncekit
from ncekit.data.labels import Request, read_labels
from ncekit.data.recordings import Skips
from ncekit.evaluation.linear import fit_linear
from ncekit.labelling.examples import gather, make_examples
from ncekit.settings.units import Unit

STEPS = 600
# For each setting: its values, the other settings, and the data sets.
ABLATIONS = {
    "horizon": ([0.04, 0.08, 0.12, 0.16, 0.32], {"window": 0.64}, ["arctic"]),
    "negatives_from": (["window", "recording", "batch", "mixed"], {}, ["arctic", "librispeech"]),
    "num_noise": ([1, 4, 16, 64, 256], {"negatives_from": "batch"}, ["arctic"]),
}


def accuracy(model: ncekit.CPC, table: Path, target: str, per: str) -> float:
    """`ncekit.probe`'s figure, without the time for its baselines and curve."""
    fitted, unit, skips = model._fitted, Unit(per), Skips(strict=True)
    labels = read_labels(table, Request(target))
    recordings, frame = fitted.index(labels.files, skips), fitted.plan.domain.frame_seconds
    rows = make_examples(labels, recordings, unit, fitted.plan.domain, fitted.plan.width)
    x, y, test = (
        gather(fitted.blocks(recordings, skips, "c"), rows, unit, frame),
        rows.values,
        rows.test,
    )
    return (fit_linear(x[~test], y[~test], regression=False).predict(x[test]) == y[test]).mean()


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--only", choices=ABLATIONS)
    arguments = options.parse_args()
    for setting, (values, others, names) in ABLATIONS.items():
        if arguments.only not in (None, setting):
            continue
        header(f"`{setting}`", *map(str, values))
        for name in names:
            folder, (labels, target, per), cells = arguments.data / name, TASKS[name], []
            for value in values:
                model = ncekit.CPC(steps=STEPS, **others, **{setting: value}).fit(folder / "train")
                cells.append(f"{100 * accuracy(model, folder / labels, target, per):.1f}")
            row(f"`{name}`, {target} by {per}", *cells)


if __name__ == "__main__":
    main()
