# Times lmer on InstEval, or rstanarm at its default priors on two cores: mixed.R NAME CHAINS DRAWS
given <- commandArgs(TRUE)
suppressMessages(library(lme4))
if (given[1] == "insteval") {
  lmer(Reaction ~ Days + (1 | Subject), sleepstudy)
  seconds <- system.time(lmer(y ~ service + (1 | s) + (1 | d) + (1 | dept), InstEval))[["elapsed"]]
  found <- list(seconds = seconds)
} else {
  suppressMessages(library(rstanarm))
  formulas <- list(
    cbpp = cbind(incidence, size - incidence) ~ period + (1 | herd),
    VerbAgg = r2 ~ Anger + Gender + btype + situ + (1 | id) + (1 | item)
  )
  sample <- function(name, ...) stan_glmer(formulas[[name]], get(name), binomial, seed = 1, refresh = 0, ...)
  suppressWarnings(sample("cbpp", chains = 1, iter = 20))
  seconds <- system.time(
    fit <- sample(given[1], chains = as.integer(given[2]), iter = 2 * as.integer(given[3]), cores = 2)
  )[["elapsed"]]
  found <- list(seconds = seconds, ess = min(apply(as.array(fit), 3, posterior::ess_bulk)))
}
cat(jsonlite::toJSON(found, auto_unbox = TRUE), "\n")
