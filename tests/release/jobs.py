"""What programs written against the release do, through public names and the command line.

A job runs in a folder that holds the inputs, and the stored models under `models`. It returns
what its user would see.
"""

import csv
import io
import json
import shutil
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import soundfile
import torch
from release import inputs
from sklearn.neighbors import KNeighborsClassifier

import ncekit
from ncekit.cli import main

STORED = Path(__file__).parents[1] / "models/stored/format-1"
CHECKPOINTS = Path(__file__).parent / "checkpoints"
CLIPS = ["clips/00.wav", "clips/01.wav", "clips/02.wav"]
FIELD = "fields/a.wav"


def prepare(folder):
    shutil.copytree(STORED, folder / "models")
    return inputs.write_all(folder)


def load(name):
    return ncekit.load(f"models/{name}", device="cpu")


def command(line):
    """Run a command with --json, and return what it prints."""
    with redirect_stdout(io.StringIO()) as out:
        main([*line.split(), "--json"])
    return json.loads(out.getvalue())


def members(thing, names):
    return None if thing is None else {name: getattr(thing, name) for name in names.split()}


def read(path):
    """An output's columns and their order. A text file's are numbers where they can be."""
    if path.suffix == ".npz":
        with np.load(path) as file:
            return {"order": " ".join(file), "columns": dict(file)}
    if path.suffix == ".parquet":
        import pyarrow.parquet

        table = pyarrow.parquet.read_table(path)
        types = " ".join(f"{field.name}:{field.type}" for field in table.schema)
        names, columns = table.column_names, list(table.to_pydict().values())
    else:
        with path.open(newline="", encoding="utf-8") as file:
            rows = list(csv.reader(file, delimiter="," if path.suffix == ".csv" else "\t"))
        audacity = path.suffixes == [".txt"]
        names = ["start", "end", "label"] if audacity else rows.pop(0)
        types, columns = None, list(zip(*rows, strict=True))
    numbers, texts = {}, {}
    for name, column in zip(names, columns, strict=True):
        try:
            values = np.array(["nan" if x == "" else x for x in column], float)
            numbers.setdefault(name.rstrip("_0123456789"), []).append(values)
        except ValueError:
            texts[name] = np.array([x.replace(str(Path.cwd()), "HERE") for x in column])
    numbers = {name: np.column_stack(group) for name, group in numbers.items()}
    return {"order": types or " ".join(names), "columns": texts | numbers}


def written(line, *suffixes):
    """What a command prints and writes, for each kind of output."""
    found = {}
    for suffix in suffixes or (".npz", ".csv"):
        path = Path(f"out{suffix}")
        found[suffix] = {
            "printed": command(f"{line} -o {path} --overwrite --device cpu"),
            **read(path),
        }
    return found


def probed(model, labels, data, *arguments, **options):
    """A probe's result, and what its classifier says of `data` before and after it is saved."""
    result = ncekit.probe(
        load(model) if isinstance(model, str) else model(), labels, *arguments, **options
    )
    found = members(result, "metric value interval baselines helped balanced_accuracy skipped")
    found["confusion"] = members(result.confusion, "classes counts")
    found["curve"] = members(result.curve, "labels values")
    found["detection"] = members(result.detection, "threshold recall false_alarms_per_hour hours")
    classifier = result.classifier
    found["classes"] = classifier.classes_
    if "estimator" in options:
        return found | {"predicted": classifier.predict(data)}
    classifier.save("classifier", overwrite=True)
    answer = "predict" if result.metric == "r2" else "predict_proba"
    found["predicted"] = getattr(classifier, answer)(data)
    found["loaded"] = getattr(ncekit.load("classifier", device="cpu"), answer)(data)
    return found


def probed_by_command(line, data):
    """Probe and then predict, as the README does."""
    printed = command(f"probe {line} -o classifier --overwrite --device cpu")
    printed["summary"] = type(printed["summary"]).__name__
    return {"printed": printed, "predicted": written(f"predict classifier {data}", ".csv")}


def streamed(model, data, rate=None, **options):
    samples = np.load(data) if data.endswith(".npy") else soundfile.read(data)[0]
    stream = load(model).stream(rate, **options)
    parts = [stream.push(chunk) for chunk in np.array_split(samples, 3)] + [stream.flush()]
    return {"delay": stream.delay, "counts": list(map(len, parts)), "rows": np.concatenate(parts)}


def exported(model, flags=""):
    """What a program that runs the ONNX file relies on."""
    import onnxruntime

    printed = command(f"export models/{model} -o out.onnx --overwrite {flags}")
    session = onnxruntime.InferenceSession("out.onnx", providers=["CPUExecutionProvider"])
    notes = session.get_modelmeta().custom_metadata_map
    ports = {"inputs": session.get_inputs(), "outputs": session.get_outputs()}
    found = {side: [f"{x.name} {x.type} {x.shape}" for x in ports[side]] for side in ports}
    return found | {"metadata": json.loads(notes["ncekit"]), "printed": dict.fromkeys(printed)}


def exported_words():
    printed = command("export models/word2vec -o out.vec")
    size, *rows = map(str.split, Path("out.vec").read_text(encoding="utf-8").splitlines())
    vectors = np.array([row[1:] for row in rows], float)
    return {"printed": printed, "size": size, "words": [x[0] for x in rows], "vectors": vectors}


def transformed():
    lines = Path("lines.txt").read_text(encoding="utf-8").splitlines()
    sound, stack = load("cpc"), np.load("stack.npy")
    return {
        "sound": sound.transform(CLIPS),
        "windows": sound.transform(CLIPS, per="window", window=0.3, hop=0.1, features="z"),
        "series": load("series").transform([np.load("series.npy")], per="frame"),
        "surprise": load("series").surprise(np.load("series.npy")),
        "images": load("moco").transform(stack),
        "lines": load("text-cpc").transform(lines),
        "labels": load("classifier").predict(CLIPS),
        "image labels": load("image-classifier").predict(stack),
        "line labels": load("text-classifier").predict(lines),
        "events": [
            members(event, "path recording start end label probability")
            for event in load("detector").events([FIELD])[:3]
        ],
        "nearest": load("word2vec").nearest("sailor", 3),
        "perplexity": load("lm").perplexity(lines),
        "percentile": load("density").percentile(np.load("points.npy")[:5]),
    }


def estimated():
    points = torch.from_numpy(np.load("points.npy")[:, :1])
    return ncekit.estimate(lambda x, p: -((x - p["mean"]) ** 2).sum(-1) / 2, {"mean": 0.5}, points)


CPU = {"device": "cpu", "precision": "fp32"}
IMAGES = {"width": 8, "size": 16, "batch_size": 8, **CPU}
FITS = {
    "sound": ("CPC", "clips", {"width": 8, "batch_size": 4, **CPU}),
    "series": ("CPC", "logs", {"width": 8, "batch_size": 4, **CPU}),
    "image-cpc": ("CPC", "images", IMAGES),
    "text-cpc": ("CPC", "prose.txt", {"width": 16, "batch_size": 4, "window": 4, **CPU}),
    "simclr": ("SimCLR", "images", IMAGES),
    "moco": ("MoCo", "images", IMAGES),
    "deep-infomax": ("DeepInfoMax", "images", IMAGES),
    "density": ("Density", "points.csv", {"width": 8, "noise": "gaussian", **CPU}),
    "lm": ("LanguageModel", "prose.txt", {"width": 8, "num_noise": 8, **CPU}),
    "word2vec": ("Word2Vec", "prose.txt", {"width": 8, "threads": 1}),
    "agent": ("Agent", "CartPole-v1", {"width": 8, "device": "cpu"}),
}
RESUMED = ("density", "lm")
STEPS = 4


def fit(name, **options):
    method, data, settings = FITS[name]
    return getattr(ncekit, method)(steps=STEPS, seed=1, **settings).fit(data, **options)


def trained(name):
    """A few seeded steps of a method."""
    fit(name, output="trained", overwrite=True)
    return outcome("trained")


def resumed(name):
    """The end of a run that the release began, and in which it was interrupted."""
    shutil.rmtree("resumed", ignore_errors=True)
    with patch("torch._fused_adamw_", wraps=torch._fused_adamw_) as update:
        fit(name, output=shutil.copytree(CHECKPOINTS / name, "resumed"), resume=True)
    # A run that began anew would end the same, after more updates.
    return outcome("resumed") | {"updates": update.call_count}


def outcome(folder):
    model = ncekit.load(folder, device="cpu")
    weights = torch.cat([x.detach().ravel() for x in model.module_.parameters()])
    run = json.loads(Path(folder, "metrics.json").read_text(encoding="utf-8"))["run"]
    return {
        "weights": weights.numpy(),
        "run": {key: run[key] for key in ("steps", "ending", "history")},
        "verdict": model.verdict_.outcome,
        "printed": dict.fromkeys(command(f"info {folder}")),
    }


LINES = ["The sailor rows near a whale.", "A pupil reads"]
PICTURES = ["stack.npy"]
PROBES = {
    "sound": partial(probed, "cpc", "clips.csv", CLIPS, no_group=True),
    "sound-group-z": partial(probed, "cpc", "clips.csv", CLIPS, group="speaker", features="z"),
    "sound-window": partial(probed, "cpc", "split.csv", CLIPS, per="window", window=0.3, hop=0.2),
    "sound-regression": partial(probed, "cpc", "clips.csv", CLIPS, "pitch", no_group=True),
    "sound-estimator": partial(
        probed, "cpc", "split.csv", CLIPS, estimator=KNeighborsClassifier(3)
    ),
    "sound-stretches": partial(probed_by_command, "models/cpc marks.csv", FIELD),
    "sound-background": partial(probed, "cpc", "marks.csv", CLIPS, background=True),
    "series-regression": partial(probed, "series", "levels.csv", ["series.npy"], "level"),
    "series-logs": partial(
        probed, partial(fit, "series"), "logs", ["logs/0.csv"], per="window", window=20
    ),
    "images": partial(probed, "simclr", "images", PICTURES),
    "images-regression": partial(
        probed, "image-cpc", "images.csv", PICTURES, "angle", group="site"
    ),
    "text": partial(probed, "text-cpc", "texts.csv", LINES, no_group=True),
    "words-group": partial(probed, "word2vec", "texts.csv", LINES, group="author"),
    "sound-frame": partial(probed_by_command, "models/cpc split.csv --per frame", CLIPS[0]),
}
SOME = " ".join(CLIPS)
ALL = (".npz", ".csv", ".parquet")
COMMANDS = {
    "embed-sound": (f"embed models/cpc {SOME}", *ALL),
    "embed-sound-window": (f"embed models/cpc {SOME} --per window --window 0.3 --hop 0.2",),
    "embed-sound-frame": (f"embed models/paper {SOME} --per frame --features z",),
    "embed-series": ("embed models/series series.npy",),
    "embed-series-frame": ("embed models/series logs0.npy logs1.npy --per frame",),
    "embed-images": ("embed models/simclr images", *ALL),
    "embed-stack": ("embed models/image-cpc stack.npy",),
    "embed-text": ("embed models/text-cpc lines.txt", *ALL),
    "embed-words": ("embed models/word2vec texts.csv",),
    "predict-sound": (f"predict models/classifier {SOME}", *ALL),
    "predict-sound-window": (f"predict models/classifier {SOME} --per window --window 0.3",),
    "predict-frames": (f"predict models/detector {SOME} --per frame",),
    "predict-events": (
        f"predict models/detector {FIELD}",
        ".npz",
        ".csv",
        ".txt",
        ".selections.txt",
    ),
    "predict-images": ("predict models/image-classifier images",),
    "predict-stack": ("predict models/image-classifier stack.npy",),
    "predict-text": ("predict models/text-classifier lines.txt",),
    "score-sound": (f"score models/cpc {FIELD}", ".csv"),
    "score-series": ("score models/series series.npy",),
    "score-density": ("score models/density points.npy",),
    "score-text": ("score models/lm lines.txt",),
}
JOBS = {
    **{f"probe-{name}": job for name, job in PROBES.items()},
    **{name: partial(written, *line) for name, line in COMMANDS.items()},
    "stream-sound": partial(streamed, "cpc", CLIPS[0]),
    "stream-resampled": partial(streamed, "cpc", CLIPS[1], 16_000, features="z"),
    "stream-series": partial(streamed, "series", "series.npy"),
    "stream-classifier": partial(streamed, "classifier", CLIPS[0]),
    "stream-detector": partial(streamed, "detector", CLIPS[0]),
    "export-sound": partial(exported, "cpc", "--features z"),
    **{
        f"export-{name}": partial(exported, name)
        for name in ("series", "classifier", "detector", "simclr", "image-classifier")
    },
    "export-words": exported_words,
    "python": transformed,
    "estimate": lambda: members(estimated(), "names values log_z log_z_error converged identified"),
    **{f"fit-{name}": partial(trained, name) for name in FITS},
    **{f"resume-{name}": partial(resumed, name) for name in RESUMED},
}
