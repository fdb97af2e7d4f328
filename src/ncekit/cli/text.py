"""The command for word vectors."""

from typing import Annotated

from cyclopts import Parameter

from ncekit.cli import output as out
from ncekit.cli.flags import Folder, Json


def nearest(
    model: Folder,
    words: list[str],
    /,
    *,
    minus: list[str] | None = None,
    n: Annotated[int, Parameter(name="-n")] = 10,
    json: Json = False,
) -> None:
    """List the words nearest to some, by word2vec.

    Parameters
    ----------
    words
        One, or several to add up.
    minus
        A word to take away. For an analogy: king woman --minus man.
    n
        How many words.
    """
    from ncekit.outputs import folder
    from ncekit.training import network as trained

    vectors = trained.restore(folder.read(model).holding("vectors"), "cpu")
    out.show_nearest(vectors.nearest(words, minus or (), n), json)
