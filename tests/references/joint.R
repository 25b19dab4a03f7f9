# Writes joint.json: a long run of stan_jm on the cirrhosis data, under its weak default priors.
suppressMessages(library(rstanarm))
visits <- read.csv("data/cirrhosis_visits.csv")
people <- read.csv("data/cirrhosis.csv")
fit <- stan_jm(
  logbili ~ year + (year | id), visits, survival::Surv(years, death) ~ age + sex, people,
  time_var = "year", basehaz = "weibull", chains = 1, iter = 3000, seed = 1, refresh = 150
)
print(prior_summary(fit))
table <- summary(fit)
table <- table[!grepl("^b\\[|PPD|log-post", rownames(table)), c("mean", "sd", "n_eff", "Rhat")]
jsonlite::write_json(apply(table, 1, as.list), "tests/references/joint.json", auto_unbox = TRUE, digits = 6, pretty = TRUE)
