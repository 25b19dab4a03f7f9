"""A whole new model, with two crossed grouping factors, made from the core's parts."""

import numpy as np

from hierarchical.outcomes import OutcomeRecipe, poisson
from ltsurv.workflow.inputs import Design, defaults
from ltsurv.workflow.modelling import Effect, Pooled, coefficients, group_effects, new_model
from ltsurv.workflow.results import loading


class Crossed(OutcomeRecipe):
    """Counts whose log mean has covariates, and an intercept for each level of each factor."""

    factory = "crossed"

    def __init__(self, data, options):
        super().__init__(data, options)
        self.y = self.table.counts(options["y"])
        self.designs = {"X": Design(options["formula"], self.table)}
        for column in options["factors"]:
            self.add_factor(column, dim=column)

    def inputs(self, table):
        return self.covariates(self.designs["X"], table)

    def outcomes(self, p, rows):
        log_mean = p["beta"][0] + rows["X"] @ p["beta"][1:]
        for factor in self.factors:
            log_mean += p[f"{factor.dim}_effect"][rows[factor.dim]]
        return [poisson("y", log_mean)]

    def declare(self, builder):
        level = np.log(self.y.mean())
        rough = {"information": self.y.sum(), "level": level}
        coefficients(builder, "beta", self.designs["X"], intercept=defaults.real(level), **rough)
        for factor in self.factors:
            prior = defaults.spread(1, len(factor))
            sd = builder.parameter(f"{factor.dim}_sd", prior, 0.5, support="positive")
            group_effects(builder, factor, [Effect(f"{factor.dim}_effect", Pooled(0.0, sd))])
        self.observe(builder, builder.model.named_vars)

    def outcome(self):
        return {"y": self.y}

    def describe(self):
        return {"Model": "crossed counts"}


def crossed(data, formula, *, y, factors, priors=None):
    return new_model(
        Crossed, data, {"formula": formula, "y": y, "factors": factors, "priors": priors}
    )


def load(path):
    return loading.load(path, [Crossed])
