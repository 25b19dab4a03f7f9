# Writes colon_relative.csv: flexsurv's relative survival fits to the colon data.
# From the project's root: Rscript tests/references/colon_relative.R
library(flexsurv)

colon <- read.csv("data/colon.csv")
life <- read.csv("data/life_table.csv")
attained <- paste(floor(colon$age + colon$years), colon$sex)
colon$expected <- life$hazard[match(attained, paste(life$age, life$sex))]
colon$treated <- as.numeric(colon$rx == "Lev+5FU")

estimates <- function(family, dist, intercept, shape) {
  fit <- flexsurvreg(
    Surv(years, status) ~ treated + node4, data = colon, dist = dist, bhazard = expected,
    control = list(reltol = 1e-12)
  )
  # Both the location and the shape are on the log scale in res.t.
  found <- fit$res.t[c(intercept, "treated", "node4", shape), ]
  data.frame(
    family, term = c("Intercept", "treated", "node4", "log_shape"),
    estimate = round(found[, "est"], 6), se = round(found[, "se"], 6), loglik = round(fit$loglik, 4)
  )
}

write.csv(rbind(
  estimates("weibull", "weibull", "scale", "shape"),
  estimates("lognormal", "lnorm", "meanlog", "sdlog"),
  estimates("loglogistic", "llogis", "scale", "shape")
), "tests/references/colon_relative.csv", row.names = FALSE, quote = FALSE)
