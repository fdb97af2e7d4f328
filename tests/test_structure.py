"""The design's rules. `lint-imports` holds the layers."""

import ast
import graphlib
from pathlib import Path

import grimp

import ncekit
from ncekit import catalogue

SOURCE = Path(ncekit.__file__).parent


def test_no_modules_import_each_other_in_a_circle():
    graph = grimp.build_graph("ncekit", cache_dir=None, exclude_type_checking_imports=True)
    imports = {name: graph.find_modules_directly_imported_by(name) for name in graph.modules}
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) == len(imports) > 100


def test_what_uses_features_knows_no_modality_or_encoder_by_name():
    locations = [*catalogue.MODALITIES.values(), *(x.location for x in catalogue.NETWORKS.values())]
    classes = {location.partition(":")[2] for location in locations} - {"UnfittedEncoder"}
    names = {*catalogue.MODALITIES, *catalogue.NETWORKS}
    files = [
        *SOURCE.glob("labelling/*.py"),
        *(SOURCE / f"encoders/{name}.py" for name in ("passes", "destinations", "spool")),
        SOURCE / "loading.py",
    ]
    for file in [*files, SOURCE / "encoders/transformer.py", SOURCE / "encoders/sequences.py"]:
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
            assert not (isinstance(node, ast.alias) and node.name in classes), file
            assert not (isinstance(node, ast.Constant) and node.value in names), file
