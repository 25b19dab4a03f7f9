# Prints the values from R's survival package that test_checks.py expects.
library(survival)
options(digits = 10)
v <- read.csv("data/veteran.csv")
v$entry <- floor(v$time * (seq_len(nrow(v)) %% 4) / 5)
v$w <- 1 + seq_len(nrow(v)) %% 3
at <- c(10, 30, 100, 300)

for (fit in list(survfit(Surv(time, status) ~ 1, v), survfit(Surv(entry, time, status) ~ 1, v, weights = w))) {
  print(summary(fit, times = at)[c("surv", "n.risk")])
}
print(concordance(Surv(time, status) ~ karno, v)$concordance)
print(concordance(Surv(entry, time, status) ~ karno, v, weights = w)$concordance)

# Each patient is inspected every 20, 30 or 50 days.
gap <- c(20, 30, 50)[1 + seq_len(nrow(v)) %% 3]
lower <- ifelse(v$status == 1, (ceiling(v$time / gap) - 1) * gap, v$time)
upper <- ifelse(v$status == 1, lower + gap, NA)
turnbull <- survfit(Surv(lower, upper, type = "interval2") ~ 1)
print(summary(turnbull, times = c(20, 60, 100, 300))$surv)

# The Brier score of a Cox model, and the risks that it scored.
colon <- read.csv("data/colon.csv")
cox <- coxph(Surv(years, status) ~ node4, colon)
print(1 - summary(survfit(cox, data.frame(node4 = 0:1)), times = 6)$surv)
print(brier(cox, times = 6)[c("brier", "rsquared")])
