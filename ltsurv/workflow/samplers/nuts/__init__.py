"""The No-U-Turn sampler. nutpie runs it, and calls back for the log density and its gradient.

A small model's gradient is recorded on a `tape` that one `interpreter` plays, so that a new model
compiles nothing. A large or unusual one is `compiled`, which takes seconds and then runs faster.
`routes` chooses, and holds each to PyTensor's own results.
"""

from .sampler import sample
