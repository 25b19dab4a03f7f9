# Writes doses.json and chick_weight.csv: Rscript tests/references/doses.R
library(nlme)

summarised <- function(fit) list(
  estimate = as.list(fixef(fit)), se = as.list(sqrt(diag(vcov(fit)))), sigma = fit$sigma,
  sd = as.list(setNames(as.numeric(head(VarCorr(fit)[, "StdDev"], -1)), head(rownames(VarCorr(fit)), -1)))
)

theophylline <- nlme(
  conc ~ SSfol(Dose, Time, lKe, lKa, lCl), data = Theoph, fixed = lKe + lKa + lCl ~ 1,
  random = pdDiag(lKa + lCl ~ 1), start = c(-2.5, 0.5, -3.2)
)
phenobarbital <- nlme(
  conc ~ phenoModel(Subject, time, dose, lCl, lV), data = Phenobarb,
  fixed = lCl + lV ~ log(Wt), random = pdDiag(lCl + lV ~ 1), start = c(-5, 1, 0, 1),
  na.action = NULL, naPattern = ~ !is.na(conc)
)
jsonlite::write_json(
  list(theophylline = summarised(theophylline), phenobarbital = summarised(phenobarbital)),
  "tests/references/doses.json", auto_unbox = TRUE, digits = 5, pretty = TRUE
)
write.csv(ChickWeight, "tests/references/chick_weight.csv", row.names = FALSE, quote = FALSE)
