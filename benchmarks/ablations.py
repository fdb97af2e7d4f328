"""The horizon, the source of negatives and their number, each varied alone at equal steps."""

from common import TASKS, budget, header, parser, row, some

import ncekit

STEPS = 600
# For each setting: its values, the other settings, and the data sets.
ABLATIONS = {
    "horizon": ([0.04, 0.08, 0.12, 0.16, 0.32], {"window": 0.64}, ["arctic"]),
    "negatives_from": (["window", "recording", "batch", "mixed"], {}, ["arctic", "librispeech"]),
    "num_noise": ([1, 4, 16, 64, 256], {"negatives_from": "batch"}, ["arctic"]),
}


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--only", choices=ABLATIONS)
    arguments = options.parse_args()
    for setting, (values, others, names) in ABLATIONS.items():
        if arguments.only not in (None, setting):
            continue
        header(f"`{setting}`", *map(str, some(values)))
        for name in some(names):
            folder, (labels, target, per), cells = arguments.data / name, TASKS[name], []
            for value in some(values):
                model = ncekit.CPC(**budget(steps=STEPS), **others, **{setting: value})
                result = ncekit.probe(model.fit(folder / "train"), folder / labels, target, per=per)
                cells.append(f"{100 * result.value:.1f}")
            row(f"`{name}`, {target} by {per}", *cells)


if __name__ == "__main__":
    main()
