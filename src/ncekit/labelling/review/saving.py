"""Making a classifier of the page's labels, in the way that `label` does."""

import tempfile
from pathlib import Path

import numpy as np

from ncekit.data.dataset import Dataset
from ncekit.data.labels.reading import read_labels
from ncekit.data.labels.table import CHOSEN, LabelRequest
from ncekit.data.recordings import Skips
from ncekit.errors import InputError
from ncekit.labelling.active.items import Claims
from ncekit.labelling.active.workspace import Workspace
from ncekit.labelling.candidates import Sources
from ncekit.labelling.classifier import Classifier
from ncekit.labelling.selection import select
from ncekit.outputs.folder import check_destination
from ncekit.outputs.tables import InMemoryTable, claim_table, write_table


def save_classifier(
    workspace: Workspace, claims: Claims, target: str, output: Path, sources: list[Path]
) -> str:
    """Learn from the labelled items, write the classifier, and return how well it does.

    `sources` are the files and folders that it is made from.
    """
    check_destination(output, True, sources)
    items, encoder = workspace.items, workspace.encoder
    numbers = items.examples(claims).source.tolist()
    if len({claims[number].label for number in numbers}) < 2:
        raise InputError("A classifier needs two classes. Label an item of another class first.")
    columns = workspace.columns(numbers) | {
        target: np.array([claims[number].label for number in numbers]),
        CHOSEN: np.array([claims[number].chosen for number in numbers]),
    }
    request = LabelRequest(target, options=encoder.options.for_named())
    opened, modality, skips = workspace.opened, encoder.modality, Skips(strict=False)
    with tempfile.TemporaryDirectory() as work:
        write_table(claim_table(table := Path(work) / "labels.parquet"), InMemoryTable(columns))
        labels = read_labels(table, request, modality, skips, opened.recordings)
        found = select(
            Sources(encoder, encoder.title, {}),
            labels,
            request,
            workspace.unit,
            keep="first",
            unlabelled=Dataset(opened.data, modality, opened.recordings, skips, encoder.options),
            calibrate=True,
            must_score=False,
        )
    Classifier(found.flagging(), sources).save(output, overwrite=True)
    if not (scores := found.scores):
        return found.summary
    score = scores.scores[scores.first]
    return (
        f"Its accuracy is {score.value:.0%} (95% interval: {score.low:.0%} to {score.high:.0%}), "
        f"tested by {scores.split}."
    )
