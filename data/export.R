# Writes the real data sets from the R packages that publish them: Rscript data/export.R
library(survival)

write_table <- function(table, name) {
  write.csv(table, file.path("data", paste0(name, ".csv")), row.names = FALSE, quote = FALSE)
}

write_table(veteran, "veteran")

catheters <- kidney[c("id", "time", "status", "age", "sex", "disease")]
catheters$sex <- c("male", "female")[kidney$sex]
write_table(catheters, "kidney")

deaths <- subset(colon, etype == 2 & rx != "Lev")
write_table(with(deaths, data.frame(
  rx, sex = c("female", "male")[sex + 1], age, node4, years = round(time / 365.25, 6), status
)), "colon")

data(reliability)
write_table(data.frame(
  lower = c(0, cracks$days), upper = c(cracks$days, Inf), parts = c(cracks$fail, 167 - sum(cracks$fail))
), "turbine")

write_table(with(imotor, data.frame(celsius = temp, hours = time, failed = status)), "motors")

daily <- unclass(survexp.us)[, , "1990"]
write_table(data.frame(
  age = as.integer(rownames(daily)), sex = rep(colnames(daily), each = nrow(daily)),
  hazard = signif(365.25 * as.vector(daily), 6)
), "life_table")

data(betablocker, package = "flexmix")
arms <- split(betablocker, betablocker$Treatment)
write_table(with(arms, data.frame(
  trial = Treated$Center, rt = Treated$Deaths, nt = Treated$Total, rc = Control$Deaths, nc = Control$Total
)), "beta_blockers")

write_table(lme4::sleepstudy, "sleep")
write_table(Theoph, "theophylline")

transplants <- heart[c("id", "start", "stop", "event", "age", "surgery", "transplant")]
transplants$age <- round(transplants$age + 48, 6)
write_table(transplants, "heart")

write_table(with(mgus2, data.frame(
  id, age, sex = ifelse(sex == "F", "female", "male"),
  years = round(ifelse(pstat == 1, ptime, futime) / 12, 6),
  cause = ifelse(pstat == 1, "progression", ifelse(death == 1, "death", "none"))
)), "mgus")

write_table(with(cgd, data.frame(
  id, treat = ifelse(treat == "placebo", "placebo", "interferon"), age,
  start = tstart, stop = tstop, infection = status
)), "cgd")

write_table(with(pbcseq, data.frame(
  id, year = round(day / 365.25, 6), logbili = round(log(bili), 6), albumin, hepato
)), "cirrhosis_visits")
write_table(with(subset(pbcseq, !duplicated(id)), data.frame(
  id, age = round(age, 4), sex = ifelse(sex == "f", "female", "male"), years = round(futime / 365.25, 6),
  status = c("alive", "transplant", "dead")[status + 1], death = as.integer(status == 2)
)), "cirrhosis")

stays <- subset(flexsurv::bosms3, !duplicated(cbind(id, from)))
entered <- subset(flexsurv::bosms3, status == 1)
reached <- entered$to[match(paste(stays$id, stays$from), paste(entered$id, entered$from))]
states <- c("well", "bos", "dead")
write_table(with(stays, data.frame(
  id, start = round(Tstart, 6), stop = round(Tstop, 6), state = states[from],
  entered = ifelse(is.na(reached), "none", states[reached])
)), "lung_transplants")

write_table(with(metadat::dat.hasselblad1998, data.frame(
  study, treatment = trt, quit = xi, n = ni
)), "smoking")
write_table(with(metadat::dat.bcg, data.frame(
  study = paste(gsub(",", "", author), year), cases_vaccinated = tpos, vaccinated = tpos + tneg,
  cases_control = cpos, controls = cpos + cneg, latitude = ablat, allocation = alloc
)), "bcg")

write_table(lme4::cbpp, "cbpp")
write_table(lme4::VerbAgg[c("id", "Anger", "Gender", "item", "btype", "situ", "mode", "resp", "r2")], "verbal_aggression")

write_table(as.data.frame(nlme::Phenobarb)[c("Subject", "Wt", "Apgar", "time", "dose", "conc")], "phenobarbital")
