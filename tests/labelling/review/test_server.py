import json
import os
import signal
from pathlib import Path
from urllib.request import urlopen

import numpy as np
import pandas as pd
import pytest
from pictures import write_classes
from sounds import speech, write
from texts import labelled

import ncekit
from ncekit.errors import InputError

pytestmark = pytest.mark.filterwarnings("ignore::ncekit.InputWarning")
TOPICS = dict(zip(*labelled(150).values(), strict=True))


@pytest.fixture
def page(serve):
    Path("lines.txt").write_text("\n".join(TOPICS))
    return serve("classic", "lines.txt", "labels.csv")


def label(page, count, kind="suggested", name=TOPICS.get):
    """Label the queue's next items, and return what was confirmed."""
    item, done = page("next", queue={"kind": kind})["item"], {}
    for _ in range(count):
        text = item["view"]["text"]
        done[text] = name(text)
        item = page("decide", item=item["number"], label=done[text], queue={"kind": kind})["item"]
    return done


def on_disk():
    table = pd.read_csv("labels.csv").dropna(subset="label")
    assert table["text"].is_unique
    return dict(zip(table["text"], table["label"], strict=True))


def test_every_route_needs_the_token_this_host_and_this_origin(page):
    token, decision = page.token, json.dumps({"item": 0, "label": "x"}).encode()
    requests = [
        (f"/?token={token}", None),
        (f"/{token}/main.js", None),
        (f"/{token}/decide", decision),
    ]
    for path, body in requests:
        for wrong in ("", token[:-1], token + "x", "%C3%A9"):
            assert page.fetch(path.replace(token, wrong), body)[0] == 403
        for host in ("example.com", "localhost.example.com", "127.0.0.1:80@example.com"):
            assert page.fetch(path, body, Host=host)[0] == 403
        for origin in ("null", "http://example.com", "http://127.0.0.1:1"):
            assert page.fetch(path, body, Origin=origin)[0] == 403
    assert not Path("labels.csv").exists() and page.root.startswith("http://127.0.0.1:")
    assert [page.fetch(*x, Origin=page.root)[0] for x in requests] == [200] * 3


def test_only_the_datas_items_are_served(serve):
    write_classes(Path("photos"), 6)
    other = next(write_classes(Path("private"), 1, seed=1).rglob("*.png"))
    Path("labels.csv").write_text(f"path,label\n{other},x\n")
    page = serve("classic", "photos", "labels.csv")
    assert all("photos" in page("next", show=n)["item"]["title"] for n in range(6))
    for number in (6, 7, -1, "labels.csv"):
        assert "error" in page("next", show=number)
        assert "error" in page("next", queue={"kind": "similar", "anchor": number})
        assert "error" in page("decide", item=number, label="x")
    for path in ("../labels.csv", "%2e%2e/server.py", "index.html", str(other)):
        assert page.fetch(f"/{page.token}/{path}")[0] == 404


def test_the_score_is_biased_until_there_is_a_random_sample_and_then_comes_from_that(page):
    label(page, 15)
    assert not page.trained()["score"]["is_fair"]
    assert not page("next", queue={"kind": "random"})["item"]["guess"]
    # None of the others has this class, and each of these has its own, so none can be got right.
    names = iter("abcdefghijkl")
    label(page, 12, "random", lambda _: next(names))
    score = page.trained()["score"]
    assert (score["is_fair"], score["labels"], score["value"]) == (True, 12, 0)


def test_each_queue_offers_what_it_says(page):
    known = label(page, 45, "random")
    page.trained()
    every = (page("next", show=n)["item"] for n in range(len(TOPICS)))
    sure = [x["confidence"] for x in every if x["guess"] == "sea" and not x["label"]]
    for least_sure in (False, True):
        queue = {"kind": "predicted", "label": "sea", "least_sure": least_sure}
        shown = page("next", queue=queue)["item"]
        assert shown["guess"] == "sea" and shown["view"]["text"] not in known
        assert shown["confidence"] == (min if least_sure else max)(sure)
    similar = page("next", queue={"kind": "similar", "anchor": 0})["item"]
    assert similar["number"] and TOPICS[similar["view"]["text"]] == "sea"
    page("decide", item=similar["number"], label="farm")
    page.trained()
    mistake = page("next", queue={"kind": "mistakes"})["item"]
    assert (mistake["number"], mistake["guess"]) == (similar["number"], "sea")
    ask = {"item": similar["number"], "queue": {"kind": "mistakes"}}
    assert page("decide", label="farm", seen="farm", **ask)["summary"]["mistakes"] == 0


def test_a_second_tab_changes_no_label_that_it_has_not_seen(page):
    page("decide", item=3, label="first")
    assert "elsewhere" in page("decide", item=3, label="second")["error"]
    assert [*on_disk().values()] == ["first"]
    number = page("decide", item=3, label="second", seen="first")["decision"]
    assert "changed since" in page("undo", decisions=[number - 1])["error"]
    page("undo", decisions=[number])
    assert [*on_disk().values()] == ["first"]


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_a_spreadsheet_that_saves_an_older_table_loses_nothing(page, serve, seed, restart):
    rng = np.random.default_rng(seed)
    known = label(page, 4)
    sheet = pd.read_csv("labels.csv")
    for _ in range(2):
        known |= label(page, rng.integers(1, 4), "random")
        for new in ("changed", TOPICS[text := sheet["text"].iloc[-1]], "again")[: seed + 1]:
            page("decide", item=[*TOPICS].index(text), label=new, seen=known[text])
            known[text] = new
        if restart:
            page.stop()
        known[sheet["text"].iloc[0]] = sheet.loc[sheet.index[0], "label"] = "theirs"
        if len(sheet) == 4:  # They remove a row on purpose.
            del known[sheet["text"][1]]
            sheet = sheet.drop(index=1).assign(note="kept")
        sheet[::-1].to_csv("labels.csv", index=False, lineterminator="\r\n")
        page = serve("classic", "lines.txt", "labels.csv") if restart else page
        assert page("summary")["restored"]
        assert on_disk() == known and pd.read_csv("labels.csv")["note"].count() == 3
    page("undo", decisions=page("summary")["restored"])
    assert on_disk() == dict(zip(sheet["text"], sheet["label"], strict=True))


def test_typing_what_the_page_wrote_into_an_older_copy_loses_nothing(serve):
    Path("lines.txt").write_text("\n".join(TOPICS))
    ncekit.suggest("classic", "lines.txt", n=4, output="labels.csv")
    sheet, page = pd.read_csv("labels.csv", dtype=str), serve("classic", "lines.txt", "labels.csv")
    for text in sheet["text"]:
        page("decide", item=[*TOPICS].index(text), label="a")
    sheet.assign(label=[None, None, None, "a"]).to_csv("labels.csv", index=False)
    assert page("summary")["labels"] == 4


def test_stretches_are_moved_added_beside_one_another_and_edited_elsewhere(serve):
    write(Path("a.wav"), speech(8))
    page = serve("classic", "a.wav", "labels.csv", window=1)
    page("decide", item=3, label="a", span=[3.1, 3.3])
    page("decide", item=3, label="a", span=[3.2, 3.4], seen="a")
    item = page("decide", item=3, label="b", span=[3.6, 3.9], seen="a", show=3)["item"]
    assert item["marks"] == [{"label": "a", "start": 3.2, "end": 3.4}]
    page.trained()
    Path("labels.csv").write_text(edited := Path("labels.csv").read_text().replace("3.6", "3.65"))
    assert page("summary")["labels"] == 2 and Path("labels.csv").read_text() == edited
    number = page("decide", item=5, label="a")["decision"]
    page.trained()
    assert not page("undo", decisions=[number], show=5)["item"]["guess"]


def test_edits_to_the_latest_table_stand(page):
    label(page, 5)
    table = pd.read_csv("labels.csv").drop(index=1)
    table.loc[4, "label"], table.loc[3, "label"] = None, "theirs"
    table.to_csv("labels.csv", index=False)
    before, summary = Path("labels.csv").read_bytes(), page("summary")
    assert (summary["labels"], summary["restored"]) == (3, [])
    assert "theirs" in [x["name"] for x in summary["classes"]]
    assert Path("labels.csv").read_bytes() == before


def test_a_table_that_is_broken_removed_or_unwritable_loses_nothing(page, monkeypatch):
    known = label(page, 3)
    good = Path("labels.csv").read_text()
    Path("labels.csv").write_text(broken := good + '"never closed')
    assert "quote" in page("summary")["problem"] and "error" in page("decide", item=0, label="x")
    assert Path("labels.csv").read_text() == broken
    Path("labels.csv").write_text(good)
    assert not page("summary")["problem"]
    Path("labels.csv").unlink()
    assert page("summary")["labels"] == 3 and on_disk() == known

    def refuse(*_):
        raise PermissionError(13, "Permission denied")

    number = page("next")["item"]["number"]
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", refuse)
        assert "can't be written" in page("decide", item=number, label="unconfirmed")["error"]
    assert label(page, 1) | known == on_disk()


def test_classes_are_renamed_merged_and_spelled_one_way(page):
    for number, name in enumerate(["Owl", " owl ", "wren"]):
        page("decide", item=number, label=name)
    assert [*on_disk().values()] == ["Owl", "Owl", "wren"]
    page("class", old="Owl", name="owl")
    merged = page("class", old="wren", name="OWL")
    assert {*on_disk().values()} == {"owl"} and len(merged["summary"]["classes"]) == 1
    page("undo", decisions=[merged["decision"]])
    assert [*on_disk().values()] == ["owl", "owl", "wren"]
    for name in ("", " ", "NA", "1.5", "a\0b"):
        assert "error" in page("class", name=name)


@pytest.mark.parametrize(
    ("data", "options"),
    [
        ("lines.txt", {}),
        ("images.npy", {"kind": "image"}),
        ("long.wav", {"window": 1}),
        ("log.csv", {"window": 20}),
    ],
)
def test_the_page_saves_a_classifier_of_its_labels_and_asks_before_replacing_it(
    serve, data, options
):
    Path("lines.txt").write_text("\n".join(TOPICS))
    np.save("images.npy", np.random.default_rng(0).integers(255, size=(20, 16, 16, 3), dtype="u1"))
    write(Path("long.wav"), speech(30))
    pd.DataFrame({"flow": np.random.default_rng(0).normal(size=3000)}).to_csv(
        "log.csv", index=False
    )
    page = serve("classic", data, "labels.csv", **options)
    for number in range(10):
        page("decide", item=2 * number, label="ab"[number % 2])
    assert "Its accuracy is" in page("save")["summary"]
    assert ncekit.load("labels-classifier").classes_.tolist() == ["a", "b"]
    assert not page("save")["summary"] and page("save", overwrite=True)["summary"]


def test_bad_input_is_refused_before_anything_is_served(page, serve, run):
    for flags, message in [
        (["--labels", "labels.csv"], "another run"),
        (["--labels", "new.xlsx"], ".csv or .tsv"),
        (["--labels", "new.csv", "--port", page.root.rpartition(":")[2]], "another --port"),
        (["--labels", "new.csv", "--window", 1], "no windows"),
        (["--labels", "new.csv", "-o", "."], "holds other files"),
    ]:
        result = run("review", "classic", "lines.txt", *flags)
        assert result.status == 2 and message in result.err
    assert "two classes" in page("save")["error"]
    with pytest.raises(InputError, match="Give files"):
        ncekit.review("classic", np.zeros((3, 8, 8, 3)), "new.csv")
    assert not [*Path().glob("*new*")]


def test_the_command_prints_its_address_survives_a_kill_and_stops_at_ctrl_c(launch, tmp_path):
    write_classes(tmp_path / "photos", 4)
    labels = tmp_path / "labels.csv"
    for number, stop in enumerate([signal.SIGKILL, signal.SIGINT]):
        process = launch(
            "-m", "ncekit", "review", "classic", tmp_path / "photos", "--labels", labels
        )
        address = [process.stdout.readline() for _ in range(2)][1].strip()
        body = json.dumps({"item": number, "label": f"class {number}"}).encode()
        urlopen(f"{address.replace('?token=', '')}/decide", body).close()
        process.send_signal(stop)
        assert process.wait(60) == (0 if number else -stop)
    assert pd.read_csv(labels)["label"].tolist() == ["class 0", "class 1"]
