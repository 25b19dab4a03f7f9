"""A Gibbs sampler for a regression with group terms, whose sweep costs a few passes over the rows.

Each row's log-likelihood has a quadratic surrogate in its linear predictor. Under it the
coefficients and the effects of a block of factors are jointly Normal, with a sparse precision.
That Normal only proposes: the exact likelihood accepts or rejects every move.

`formulas` turns the model's graph into functions that Numba can call, `blocks` lays out the sparse
matrices, `moves` are the steps of a sweep, and `sampler` tunes and runs the chains.
"""
