# Writes the tables that the tests of reviews read, and metafor's results for them.
# data/README.md gives their credits.
suppressMessages({library(metafor); library(metadat)})
keep <- function(table, name) write.csv(table, sprintf("tests/references/%s.csv", name), row.names = FALSE)
stroke <- dat.normand1999[-1]
schools <- as.data.frame(dat.konstantopoulos2011)[c("district", "school", "year", "yi", "vi")]
warfarin <- dat.hart1999[c("study", "x1i", "t1i", "x2i", "t2i")]
vasospasm <- dat.pritz1997[c("authors", "xi", "ni")]
arm <- function(k) setNames(dat.franchini2012[c("Study", paste0(c("Treatment", "y", "sd", "n"), k))],
                            c("study", "treatment", "mean", "sd", "n"))
keep(stroke, "stroke_units"); keep(schools, "school_calendars"); keep(warfarin, "warfarin")
keep(vasospasm, "vasospasm"); keep(na.omit(do.call(rbind, lapply(1:3, arm))), "parkinsons")

result <- function(fit) list(estimate = c(fit$beta), se = fit$se,
                             sd = sqrt(if (inherits(fit, "rma.mv")) fit$sigma2 else fit$tau2))
own <- function(table) list(yi = c(table$yi), vi = table$vi)
means <- function(measure) escalc(measure, m1i = m1i, sd1i = sd1i, n1i = n1i, m2i = m2i, sd2i = sd2i, n2i = n2i, data = stroke)
bcg <- function(measure) escalc(measure, ai = tpos, bi = tneg, ci = cpos, di = cneg, data = dat.bcg)
rates <- escalc("IRR", x1i = x1i, t1i = t1i, x2i = x2i, t2i = t2i, data = warfarin)
egger <- regtest(rma(yi, vi, data = means("MD"), method = "EE"))$fit
jsonlite::write_json(list(
  mean_difference = c(own(means("MD")), result(rma(yi, vi, data = means("MD")))),
  standardised_difference = c(own(means("SMD")), result(rma(yi, vi, data = means("SMD")))),
  odds_ratio = own(bcg("OR")), risk_ratio = c(own(bcg("RR")), result(rma(yi, vi, data = bcg("RR")))),
  risk_difference = own(bcg("RD")), rate_ratio = own(rates),
  latitude = result(rma(yi, vi, mods = ~ablat, data = bcg("RR"), method = "EE")),
  allocation = result(rma(yi, vi, mods = ~0 + alloc, data = bcg("RR"), method = "EE")),
  schools = result(rma.mv(yi, vi, random = ~1 | district / school, data = schools)),
  egger = result(egger),
  residual = rma(yi, vi, mods = ~ablat, data = bcg("RR"))[c("tau2", "I2")]
), "tests/references/reviews.json", digits = 8, auto_unbox = TRUE, pretty = TRUE)
