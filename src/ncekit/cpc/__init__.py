"""Contrastive predictive coding (van den Oord, Li and Vinyals, 2018).

`network` is the paper's model, and `waveform` its encoder of sound. A fit starts at `model.CPC`,
whose flags are `settings`, and takes the steps of `recipe`: `plan` chooses the sizes, the one loop
in `training` lowers the loss, and `verdict` judges the result, by `prediction` and `change`. That
gives an `encoder`, which `embedding` runs over recordings.
"""
