"""A column that groups the rows is held out, so that a label which follows it earns nothing."""

import numpy as np
import pandas as pd
import pytest
from detectors import whistles
from sounds import write

import ncekit
from ncekit import InputError

pytestmark = [
    pytest.mark.filterwarnings("ignore::ncekit.InputWarning"),
    pytest.mark.usefixtures("hasty"),
]


def notes(writers=40, each=5, seed=0):
    """Each writer has words of their own, and a label that a coin chose."""
    rng = np.random.default_rng(seed)
    writer = np.arange(writers).repeat(each)
    text = [" ".join(f"w{n}x{k}" for k in rng.permutation(12)[:6]) for n in writer]
    label = rng.permutation(["heads", "tails"] * (writers // 2))[writer]
    return pd.DataFrame({"text": text, "label": label}), writer


@pytest.mark.parametrize(
    ("column", "spell"),
    [
        ("speaker", "s{}"),
        ("patient_id", "{}"),
        ("PatientID", "00{}"),
        ("Sprecher", "P {}"),
        ("患者", "{}"),
    ],
)
def test_a_label_that_follows_a_group_scores_chance_whatever_the_columns_name(column, spell):
    table, writer = notes()
    table[column] = list(map(spell.format, writer))
    result = ncekit.probe("classic", table)
    assert result.value < 0.7 and result.group == column
    assert f"for a new {column}" in result.summary
    known = ncekit.probe("classic", table, no_group=True)
    assert known.value > 0.95 and known.group is None


def test_the_strictest_of_several_columns_decides():
    table, writer = notes()
    table = table.assign(session=np.arange(len(table)) % 7, desk=writer, site=writer * 0)
    result = ncekit.probe("classic", table)
    assert result.group == "desk" and result.value < 0.7 and "strictest" in result.summary
    assert ncekit.probe("classic", table, group="session").value > 0.95


def test_a_split_column_decides_and_the_result_says_what_it_shares():
    table, writer = notes()
    split = np.where(np.arange(len(table)) % 5, "train", "test")
    result = ncekit.probe("classic", table.assign(speaker=writer, split=split))
    assert result.value > 0.95 and "isn't for a new speaker" in result.summary


@pytest.mark.parametrize(
    "other",
    [
        lambda table: {"class_id": table.label == "heads"},
        lambda table: {"id": np.arange(len(table))},
        lambda table: {"weight": np.arange(len(table)) // 5 + 0.5},
        lambda table: {"notes": ["odd", "", "", "", ""] * (len(table) // 5), "site": "here"},
    ],
)
def test_a_column_that_is_no_unit_changes_nothing(other):
    table, _ = notes()
    assert ncekit.probe("classic", table.assign(**other(table))).value > 0.95


def test_when_the_groups_are_the_classes_they_cant_be_held_out():
    table, writer = notes(4, 10)
    result = ncekit.probe("classic", table.assign(label=writer, speaker=writer))
    assert result.group is None and "isn't for a new speaker" in result.summary


def test_label_holds_out_groups_too_and_says_so(tmp_path, run):
    table, writer = notes()
    table.assign(author=writer).to_csv(file := tmp_path / "notes.csv", index=False)
    job = ("label", file, "--labels", file, "--target", "label", "--minutes", 0, "--no-pretrained")
    result = run(*job, "-o", tmp_path / "a", "--json").json
    assert result["value"] < 0.7 and result["group"] == "author"
    assert run(*job, "-o", tmp_path / "b", "--no-group", "--json").json["value"] > 0.95
    assert run(*job, "-o", tmp_path / "c", "--no-group", "--group", "author").status == 2


@pytest.fixture
def marks(tmp_path):
    calls = [(1.0, "owl"), (3.0, "owl"), (5.0, "owl")]
    files = [str(write(tmp_path / f"{n}.wav", whistles(7, calls, n))) for n in range(4)]
    rows = [
        (x, start, start + 0.3, "owl", n // 2) for n, x in enumerate(files) for start, _ in calls
    ]
    return pd.DataFrame(rows, columns=["path", "start", "end", "label", "site"])


def test_a_detector_is_tested_on_a_new_site(marks):
    assert ncekit.probe("classic", marks, background=True).group == "site"


def test_time_that_nobody_judged_is_not_background(marks):
    judged = marks[marks.start < 4].drop(columns="site").assign(chosen="similar")
    with pytest.raises(InputError, match="none is labelled background"):
        ncekit.probe("classic", judged, background=True)
    rejected = judged.assign(start=judged.start + 0.5, end=judged.end + 1.2, label="background")
    result = ncekit.probe("classic", pd.concat([judged, rejected]), background=True)
    assert result.value > 0.95
    assert len(result.classifier.events([marks.path[0]])) == 3


def test_a_slip_in_one_clips_times_is_not_taken_for_whole_clips(marks):
    clips = marks.drop_duplicates("path").rename(columns={"start": "onset", "end": "offset"})
    with pytest.raises(InputError, match="row 4, column offset"):
        ncekit.probe("classic", clips.assign(label=[*"abab"], offset=[2, 2, 2, 0.5]))
