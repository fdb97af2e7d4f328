"""Noise-contrastive estimation (Gutmann and Hyvärinen, 2010), and what is built on it.

`reference` is the whole idea in a few lines. `estimate` is the estimator: it draws from `noise`,
forms an `objective`, finds its minimum and covariance in `fit`, and reports them in a `result`.
`density` trains a network in place of a parametric model, and `information` measures mutual
information by contrast.
"""
