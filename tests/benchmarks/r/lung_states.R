# Fits a Weibull to each transition, and times the state probabilities with their intervals.
suppressMessages(library(flexsurv))
replicates <- as.integer(commandArgs(TRUE)[1])
moves <- rbind(c(NA, 1, 2), c(NA, NA, 3), c(NA, NA, NA))
set.seed(1)
seconds <- system.time({
  fit <- flexsurvreg(Surv(Tstart, Tstop, status) ~ trans + shape(trans), data = bosms3, dist = "weibull")
  found <- pmatrix.fs(fit, moves, t = 5, ci = TRUE, B = replicates)
})[["elapsed"]]
cat(jsonlite::toJSON(list(seconds = seconds, from_well = found[1, ]), auto_unbox = TRUE), "\n")
