"""The models that embed lines, by the kind of their folders."""

from ncekit.models import folder
from ncekit.models.text.lines import LineModel
from ncekit.models.text.sentences.fitted import FittedSentences
from ncekit.models.text.word2vec.fitted import FittedVectors

LINE_MODELS = {model.KIND: model for model in (FittedSentences, FittedVectors)}


def restore_lines(stored: folder.Stored) -> LineModel:
    if stored.inside not in LINE_MODELS:
        raise folder.damaged(stored.path / folder.CONFIG, "it holds no model of text")
    return LINE_MODELS[stored.inside].restore(stored)
