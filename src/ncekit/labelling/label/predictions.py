"""Writing the job's table of predictions, and reading it back for the report."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import csv

from ncekit.data.options import TableOptions
from ncekit.errors import InputWarning
from ncekit.labelling.classifier import Classifier
from ncekit.labelling.label.inputs import Inputs
from ncekit.outputs.tables import unescape_formula


def write(classifier: Classifier, inputs: Inputs, path: Path, strict: bool) -> list[str]:
    """Write what `predict` would, and return the files that were skipped."""
    options = inputs.request.options
    reading = vars(TableOptions.of(options.for_named() if inputs.are_listed else options))
    with warnings.catch_warnings():  # The job can't be resumed, as `predict` can.
        warnings.filterwarnings("ignore", ".*is unfinished", InputWarning)
        return classifier.label(inputs.dataset.data, path, **reading, strict=strict).skipped


def read(path: Path, classes: Any) -> pa.Table:
    """Read the table with its names as they are meant, whatever they look like."""
    types = {"path": pa.string(), "recording": pa.string()}
    types |= {"label": pa.float64() if classes is None else pa.array(classes).type}
    types |= dict.fromkeys(("start", "end", "time", "probability"), pa.float64())
    parsing = csv.ParseOptions(newlines_in_values=True)
    table = csv.read_csv(path, None, parsing, csv.ConvertOptions(column_types=types))
    for number, column in enumerate(table.columns):
        if column.type == pa.string():
            coded = column.combine_chunks().dictionary_encode()
            names = pa.array(map(unescape_formula, coded.dictionary.to_pylist()), pa.string())
            table = table.set_column(number, table.field(number), names.take(coded.indices))
    return table


def spread(table: pa.Table, most: int) -> list[dict[str, Any]]:
    """Return some rows, evenly spaced through the table."""
    rows = np.linspace(0, len(table) - 1, min(most, len(table))).round().astype(int)
    return list(table.take(rows).to_pylist())
