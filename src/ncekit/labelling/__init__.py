"""From data and a few labels to a classifier, its score and its predictions.

`label` is the whole job: `inputs` reads the data and the labels and gathers the sources of
features, `selection` chooses one and fits a `head`, `classifier` writes the predictions, and
`findings` fills the report. `probe` is the same without training or predictions.
"""
