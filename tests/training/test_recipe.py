"""The one fit, run with a recipe that is as small as a recipe can be."""

import pytest
import torch
from torch import nn

from ncekit.data.scratch import RowFile
from ncekit.errors import InputError
from ncekit.training.gradient import GradientTask
from ncekit.training.loop import Budget
from ncekit.training.recipe import Recipe
from ncekit.training.settings import TrainingSettings


class Distance(nn.Linear):
    def forward(self, rows):
        return (self.bias - rows).square().mean()


class MeanRecipe(Recipe):
    def read(self):
        self.rows = self.enter(RowFile(self.data.dtype.type, 1))
        self.rows.append(self.data)

    def build_task(self):
        self.module, rows = Distance(1, 1), torch.tensor(self.rows.read(0, 100))
        return GradientTask(self.module, lambda _: [rows], [[rows]], **self.task_options(0.2, 0))

    def usual_budget(self):
        return Budget(80)

    def data_identity(self):
        return f"of {self.rows.length} rows"

    def describe(self):
        return {}

    def assess(self):
        return self.module.bias.item()


ROWS = torch.tensor([[1.0], [2.0], [6.0]]).numpy()


def recipe(rows=ROWS, **settings):
    return MeanRecipe(TrainingSettings(device="cpu", precision="fp32", **settings), rows)


def test_a_recipe_trains_for_its_usual_budget_and_leaves_the_global_seed_alone():
    before, mean = torch.get_rng_state(), recipe()
    assert mean.fit(None, False) == pytest.approx(3, abs=0.1)
    assert mean.run.steps == 80
    assert torch.equal(torch.get_rng_state(), before)


def test_the_seed_decides_the_result():
    first, again, other = (recipe(steps=2, seed=seed).fit(None, False) for seed in (1, 1, 2))
    assert first == again != other


def test_a_checkpoint_of_other_data_is_refused_and_the_temporary_file_is_closed(tmp_path):
    recipe(steps=2).fit(tmp_path / "checkpoint", False)
    other = recipe(ROWS[:2], steps=2)
    with pytest.raises(InputError, match="began with data of 3 rows, and now has of 2 rows"):
        other.fit(tmp_path / "checkpoint", True)
    assert other.rows.file.closed
