# Times stan_jm on the cirrhosis data, and gives the least bulk ESS of the shared parameters.
suppressMessages(library(rstanarm))
arguments <- commandArgs(TRUE)
visits <- read.csv(file.path(arguments[1], "cirrhosis_visits.csv"))
people <- read.csv(file.path(arguments[1], "cirrhosis.csv"))
seconds <- system.time(fit <- stan_jm(
  logbili ~ year + (year | id), visits, survival::Surv(years, death) ~ age + sex, people,
  time_var = "year", basehaz = "weibull", chains = 2, cores = 2, iter = as.integer(arguments[2]),
  seed = 1, refresh = 0
))[["elapsed"]]
draws <- as.array(fit)
ess <- apply(draws[, , !grepl("^b\\[", dimnames(draws)[[3]])], 3, posterior::ess_bulk)
cat("\n", jsonlite::toJSON(list(seconds = seconds, ess = min(ess)), auto_unbox = TRUE), "\n")
