# nlmixr2's SAEM estimate for the phenobarbital infants, by its ODE solver and at its defaults.
# The second fit reuses the compiled model, and neither makes its tables.
suppressMessages(library(nlmixr2est))

infants <- read.csv(commandArgs(TRUE)[1])
records <- with(infants, data.frame(
  ID = Subject, TIME = time, AMT = ifelse(is.na(dose), 0, dose), DV = conc,
  EVID = 1 * !is.na(dose), logWt = log(Wt)
))
one_compartment <- function() {
  ini({
    lCl <- -5; lV <- 0; bCl <- 1; bV <- 1; sigma <- 3
    eCl ~ 0.1
    eV ~ 0.1
  })
  model({
    cl <- exp(lCl + bCl * logWt + eCl)
    v <- exp(lV + bV * logWt + eV)
    d/dt(body) <- -cl / v * body
    conc <- body / v
    conc ~ add(sigma)
  })
}
estimate <- function() suppressMessages(
  nlmixr2(one_compartment, records, "saem", saemControl(print = 0, calcTables = FALSE))
)
first <- system.time(estimate())
again <- system.time(fit <- estimate())
cat("\n", jsonlite::toJSON(list(
  first = first[["elapsed"]], seconds = again[["elapsed"]], cpu = sum(again[1:2]),
  estimate = as.list(fit$theta), sd = as.list(sqrt(diag(fit$omega)))
), auto_unbox = TRUE), "\n", sep = "")
