"""The models that give each item a vector, by the kind of their folders."""

from torch import nn

from ncekit.models import folder
from ncekit.models.images.fitted import FittedImages
from ncekit.models.images.methods import METHODS
from ncekit.models.items import ItemModel
from ncekit.models.text.sentences.fitted import FittedSentences
from ncekit.models.text.word2vec.fitted import FittedVectors

LINE_MODELS = {model.KIND: model for model in (FittedSentences, FittedVectors)}
ITEM_KINDS = [*LINE_MODELS, *METHODS]


def restore_items(stored: folder.Stored, device: str, **own: nn.Module) -> ItemModel:
    if stored.inside in METHODS:
        return FittedImages.restore(stored, device, **own)
    if stored.inside not in LINE_MODELS:
        raise folder.damaged(stored.path / folder.CONFIG, "it holds no model of text or images")
    return LINE_MODELS[stored.inside].restore(stored)
