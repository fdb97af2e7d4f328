import signal

import numpy as np
import pandas as pd
import pytest
import torch
from gensim.models import KeyedVectors
from sklearn.base import clone
from texts import TOPICS, babble, documents, labelled

import ncekit
from ncekit import InputError
from ncekit.data.text import tokens
from ncekit.methods.lm.model import initialise_from_counts
from ncekit.methods.lm.verdict import kneser_ney
from ncekit.methods.sentences import Documents
from ncekit.training.gradient import SparseTask

DOCUMENTS, LINES = documents(150), labelled(1500, 0)["text"]
LM = {"width": 32, "num_noise": 32, "batch_size": 8, "device": "cpu", "precision": "fp32"}
CPC = {"width": 32, "window": 4, "batch_size": 8, "device": "cpu", "precision": "fp32"}
W2V = {"width": 20, "threads": 1, "subsample": 0}


@pytest.fixture(scope="module")
def lm():
    return ncekit.LanguageModel(steps=400, objective="binary", learning_rate=0.005, **LM).fit(LINES)


@pytest.fixture(scope="module")
def vectors():
    return ncekit.Word2Vec(**W2V).fit(LINES)


@pytest.fixture(scope="module")
def sentences():
    return ncekit.CPC(steps=100, **CPC).fit(DOCUMENTS)


def test_a_language_model_nears_the_true_perplexity_and_normalises_itself(lm):
    best = (5 * 4 * 5) ** (1 / 8)  # The topics come in turn. To miss that costs 15%.
    assert best * 0.99 < lm.perplexity(labelled(300, 5)["text"]) < best * 1.12
    assert lm.verdict_.outcome == "learned"
    log_z = lm._fitted.metrics.log_z
    assert (abs(log_z.mean) < 0.05, log_z.deviation < 0.2, abs(log_z.shift) < 0.5) == (True,) * 3


def test_a_lines_score_is_the_full_softmaxs_given_the_lines_before(lm, monkeypatch):
    lines, network = ["The sailor rows", "", "near a zebra ."], lm.module_
    words = "<eos> the sailor rows <eos> <eos> near a <unk> . <eos>".split()  # noqa: SIM905
    ids = torch.tensor(list(map(lm.vocabulary_.index, words)))
    scores = network(ids[None, :-1])[0][0] @ network.head.weight.T + network.head.bias
    expected = [x.sum().item() for x in scores.log_softmax(1)[range(10), ids[1:]].split([4, 1, 5])]
    np.testing.assert_allclose(lm.score_samples(lines), expected, atol=1e-4)
    monkeypatch.setattr(tokens, "BLOCK", 1)
    monkeypatch.setattr("ncekit.methods.lm.network.PIECE", 2)
    np.testing.assert_allclose(lm.score_samples(lines), expected, atol=1e-4)


def test_samples_follow_the_grammar_the_prompt_and_the_seed(lm):
    lines = lm.sample(50, prompt="The sailor", temperature=0.7)
    assert np.mean([x.split()[2] in TOPICS["sea"][1] and x.endswith(" .") for x in lines]) > 0.8
    assert lm.sample(5) == lm.sample(5) != lm.sample(5, seed=1)


def test_counting_starts_words_of_a_kind_near_each_other():
    rng, vectors = np.random.default_rng(0), torch.randn(40, 4)
    initialise_from_counts(
        vectors, (np.arange(6000) % 4 * 10 + rng.integers(10, size=6000))[None], rng
    )
    nearest = torch.cdist(*[torch.nn.functional.normalize(vectors)] * 2).argsort(1)[:, 1]
    assert (nearest // 10 == torch.arange(40) // 10).all()


def test_the_bigram_baseline_is_a_distribution():
    known = np.random.default_rng(0).integers(6, size=(2, 20))
    every = np.stack(np.divmod(np.arange(49), 7), 1)
    np.testing.assert_allclose(np.exp(kneser_ney(known, every, 7)).reshape(7, 7).sum(1), 1)


@pytest.mark.parametrize(
    "model",
    [
        ncekit.LanguageModel(steps=60, objective="softmax", **LM),
        ncekit.Word2Vec(**W2V),
        ncekit.CPC(steps=40, **CPC),
    ],
)
@pytest.mark.filterwarnings("ignore::ncekit.InputWarning")
def test_words_in_no_order_are_never_learned(model):
    assert clone(model).fit(babble(1500)).verdict_.outcome != "learned"


@pytest.mark.parametrize("model", [ncekit.LanguageModel(**LM), ncekit.CPC(**CPC)])
@pytest.mark.filterwarnings("ignore:Training was interrupted")
def test_a_resumed_run_ends_as_an_unbroken_one(model, tmp_path, monkeypatch):
    whole, step = clone(model).set_params(steps=12).fit(DOCUMENTS[:30]), SparseTask.step

    def stopping(task, number, progress):
        if number == 5:
            signal.raise_signal(signal.SIGINT)
        return step(task, number, progress)

    monkeypatch.setattr(SparseTask, "step", stopping)
    for ending in ("interrupted", "budget"):
        again = clone(whole).fit(DOCUMENTS[:30], output=tmp_path, resume=True)
        assert again._fitted.metrics.run.ending == ending
    torch.testing.assert_close(
        ncekit.load(tmp_path).module_.state_dict(), whole.module_.state_dict(), atol=0, rtol=0
    )


@pytest.mark.parametrize("options", [{}, {"method": "cbow"}, {"objective": "nce", "threads": 2}])
def test_words_of_a_kind_are_nearest(options):
    model = ncekit.Word2Vec(**W2V | options, epochs=15).fit(LINES)
    assert model.verdict_.outcome == "learned"
    assert {word for word, _ in model.nearest("Sailor", 3)} < set(" ".join(TOPICS["sea"]).split())


def test_the_kernel_takes_the_gradient_of_negative_sampling():
    from ncekit.methods.word2vec.kernel import compiled

    inputs, outputs = (0.3 * torch.randn(6, 20, requires_grad=True) for _ in range(2))
    noise, pairs = np.array([[3, 4], [2, 5]]), [(2, [1, 3, 4]), (1, [2, 5])]
    signs = torch.tensor([1, -1, -1])
    loss = sum(
        -(signs[: len(b)] * (outputs[b] @ inputs[a])).sigmoid().log().sum() for a, b in pairs
    )
    slopes = torch.autograd.grad(loss, [inputs, outputs])
    after = [x.detach().numpy().copy() for x in (inputs, outputs)]
    ids, options = np.array([1, 2]), (np.zeros(6, "f4"), False, False, np.float32(0.01))
    compiled(20)(ids, np.array([5, 5]), noise, *after, *options)
    for before, now, slope in zip((inputs, outputs), after, slopes, strict=True):
        np.testing.assert_allclose((before.detach().numpy() - now) / 0.01, slope, atol=0.01)


@pytest.mark.parametrize("suffix", ["vec", "bin"])
def test_gensim_loads_the_vectors_and_agrees(vectors, tmp_path, suffix):
    vectors.export(path := tmp_path / f"a.{suffix}")
    theirs = KeyedVectors.load_word2vec_format(path, binary=suffix == "bin")
    assert theirs.index_to_key == vectors.vocabulary_
    np.testing.assert_array_equal(theirs.vectors, vectors.vectors_)
    expected = dict(theirs.most_similar(["rows", "farmer"], ["sailor"], topn=3))
    assert dict(vectors.analogy("sailor", "rows", "farmer", 3)) == pytest.approx(expected, abs=1e-5)
    mean = theirs.get_mean_vector(["the", "whale"], pre_normalize=False)
    np.testing.assert_allclose(
        vectors.transform(["The odd whale!", ""]), [mean, 0 * mean], atol=1e-6
    )


def test_an_unknown_word_and_a_token_with_a_space_are_named(vectors, tmp_path):
    with pytest.raises(InputError, match=r"'sailr'. Try 'sailor'"):
        vectors.nearest("sailr")
    with pytest.raises(InputError, match="'new york'"):
        lines = [["new york", "is", str(n)] for n in range(50)]
        ncekit.Word2Vec(**W2V).fit(lines).export(tmp_path / "a.vec")


def test_sentences_are_learned_and_an_unseen_word_lies_near_its_stem(sentences):
    assert sentences.verdict_.outcome == "learned"
    unseen, *known = sentences.transform(["harbours", "harbour", "tractor", "teacher"])
    assert np.argmax(np.array(known) @ unseen) == 0


def test_no_window_spans_two_documents(monkeypatch):
    batch, topics = Documents.batch, []

    def watched(self, places, *arguments):
        for n in range(len(places)):
            words = {self.corpus.vocabulary.words[x] for x in self.tokens(places.take([n]))}
            topics.append(sum(bool(words & set(nouns.split())) for nouns, _ in TOPICS.values()))
        return batch(self, places, *arguments)

    monkeypatch.setattr(Documents, "batch", watched)
    ncekit.CPC(steps=10, **CPC).fit(documents(60, length=5))
    assert set(topics) == {1}


@pytest.mark.parametrize("name", ["vectors", "sentences"])
def test_a_line_embeds_alike_alone_and_in_pieces(name, request, tmp_path, monkeypatch):
    model, lines = request.getfixturevalue(name), [*DOCUMENTS[:2], "", "whale"]
    alone = np.concatenate([model.transform([line]) for line in lines])
    (tmp_path / "a.txt").write_text("\n".join(lines))
    monkeypatch.setattr("ncekit.data.text.sources.MAX_PIECE", 20)
    monkeypatch.setattr(tokens, "BLOCK", 3)
    np.testing.assert_allclose(model.transform(tmp_path / "a.txt"), alone, atol=1e-4)


def test_a_repeated_text_is_never_on_both_sides(sentences, hasty):
    """The labels are random, so only a copy in the training rows could give one away."""
    table = pd.DataFrame({"text": babble(60), "y": np.random.default_rng(0).integers(2, size=60)})
    result = ncekit.probe(
        sentences, pd.concat([table, table.assign(text=table["text"].str.upper())]), "y"
    )
    assert result.baselines["classic"] < 0.7


@pytest.mark.parametrize("name", ["vectors", "sentences"])
def test_the_main_job(name, request, run, hasty, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    request.getfixturevalue(name).save("model")
    pd.DataFrame(labelled(30)).to_csv("known.csv")
    pd.DataFrame(rest := labelled(60, 2)).to_csv("rest.csv", encoding="utf-16")
    assert "TF-IDF" in run("probe", "model", "known.csv", "--target", "topic", "-o", "c").out
    run("predict", "c", "rest.csv", "-o", "p.csv", "--encoding", "utf-16")
    assert list(got := pd.read_csv("p.csv"))[:4] == ["path", "row", "label", "probability"]
    assert np.mean(got["label"] == rest["topic"]) > 0.9
    assert run("embed", "c", "known.csv", "-o", "e.npz", "--json").json["rows"] == 30
    assert "Drop --per" in run("embed", "model", "known.csv", "-o", "e.npz", "--per", "frame").err


def test_score_gives_the_perplexity_and_skips_a_bad_file(lm, run, tmp_path):
    lm.save(tmp_path / "lm")
    (tmp_path / "in").mkdir()
    (tmp_path / "in/a.txt").write_text("\n".join(LINES[:9]))
    (tmp_path / "in/b.txt").write_bytes(b"The whale\n" * 9000 + b"\xff")
    result = run("score", tmp_path / "lm", tmp_path / "in", "-o", tmp_path / "s.csv", "--json").json
    assert (result["rows"], result["tokens"], len(result["skipped"])) == (9, 72, 1)
    assert result["perplexity"] == pytest.approx(lm.perplexity(LINES[:9]))


@pytest.mark.parametrize(("content", "kind"), [("1.5 2.5\n", "series"), ("Some words.\n", "text")])
def test_a_txt_file_is_text_unless_it_holds_numbers(tmp_path, content, kind):
    from ncekit.data.kinds import kind_of

    (tmp_path / "a.txt").write_text(content * 9)
    assert kind_of(tmp_path, ncekit.CPC()).name() == kind
