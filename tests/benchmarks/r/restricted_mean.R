# Times flexsurv's restricted means with their intervals, for each arm of the colon trial.
suppressMessages(library(flexsurv))
arguments <- commandArgs(TRUE)
colon <- read.csv(arguments[1])
seconds <- list()
for (family in c("weibull", "lnorm", "gengamma")) {
  fit <- flexsurvreg(Surv(years, status) ~ rx, data = colon, dist = family)
  seconds[[family]] <- system.time(summary(fit, type = "rmst", t = 20, B = 1000))[["elapsed"]]
}
cat(jsonlite::toJSON(seconds, auto_unbox = TRUE), "\n")
