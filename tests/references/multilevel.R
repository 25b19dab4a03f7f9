# Writes multilevel.json and two of lme4's data sets: Rscript tests/references/multilevel.R
suppressMessages({library(lme4); library(rstanarm)})
path <- function(name) file.path("tests", "references", name)
write.csv(Penicillin, path("penicillin.csv"), row.names = FALSE, quote = FALSE)
ratings <- xzfile(path("insteval.csv.xz"), "w")
write.csv(InstEval[c("s", "d", "dept", "service", "y")], ratings, row.names = FALSE, quote = FALSE)
close(ratings)

point <- function(fit) list(
  beta = unname(fixef(fit)), se = unname(sqrt(diag(as.matrix(vcov(fit))))),
  sd = lapply(VarCorr(fit), function(v) unname(attr(v, "stddev"))), sigma = sigma(fit)
)

# Coefficients are Normal(0, scale), the intercept's at the mean covariates, and SDs Exponential(1).
posterior <- function(formula, data, family, draws, scale = 5) {
  normal_rows <- family$family == "gaussian"
  fit <- stan_glmer(
    formula, data, family, prior = normal(0, scale), prior_intercept = normal(0, scale),
    prior_aux = exponential(1), prior_covariance = decov(scale = if (normal_rows) 2 else 1),
    chains = 2, warmup = 300, iter = 300 + draws / 2, seed = 1, refresh = 0,
    adapt_delta = if (draws > 5000) 0.95 else 0.8
  )
  all <- as.matrix(fit)
  sds <- sqrt(all[, grep("^Sigma", colnames(all)), drop = FALSE])
  colnames(sds) <- sub("Sigma\\[(\\w+):.*", "\\1_sd", colnames(sds))
  weights <- rep(1, draws)
  if (normal_rows) {
    # rstanarm's prior is on each SD over sigma. These weights move it to the SD itself.
    theirs <- dexp(sds, 1 / (2 * all[, "sigma"]), log = TRUE)
    weights <- exp(rowSums(dexp(sds, 1, log = TRUE) - theirs))
    sds <- cbind(sds, sigma = all[, "sigma"])
  }
  moments <- function(x) {
    found <- cov.wt(as.matrix(x), weights / sum(weights))
    list(mean = unname(found$center), sd = unname(sqrt(diag(found$cov))))
  }
  message(deparse(formula), ": least ESS ", min(fit$stan_summary[, "n_eff"]))
  c(list(beta = moments(all[, names(fixef(fit))])), apply(sds, 2, moments))
}

herds <- cbind(incidence, size - incidence) ~ period + (1 | herd)
plates <- diameter ~ (1 | plate) + (1 | sample)
answers <- r2 ~ Anger + Gender + btype + situ + (1 | id) + (1 | item)
found <- list(
  lme4 = list(
    cbpp = point(glmer(herds, cbpp, binomial)),
    penicillin = point(lmer(plates, Penicillin)),
    verbagg = point(glmer(answers, VerbAgg, binomial)),
    insteval = point(lmer(y ~ service + (1 | s) + (1 | d) + (1 | dept), InstEval)),
    sleep = point(lmer(Reaction ~ Days + (Days | Subject), sleepstudy))
  ),
  rstanarm = list(
    cbpp = posterior(herds, cbpp, binomial(), 20000),
    penicillin = posterior(plates, Penicillin, gaussian(), 20000, scale = 50),
    verbagg = posterior(answers, VerbAgg, binomial(), 4000)
  )
)
jsonlite::write_json(found, path("multilevel.json"), auto_unbox = TRUE, digits = 5, pretty = TRUE)
