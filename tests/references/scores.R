# Prints the values that tests/survival/test_validation.py expects, for risks that fall with karno.
library(survival)
options(digits = 9)
v <- read.csv("data/veteran.csv")
found <- concordance(Surv(time, status) ~ karno, v)
print(c(found$concordance, sqrt(found$var)))
km <- summary(survfit(Surv(time, status) ~ 1, v, conf.type = "log-log"), times = c(30, 100, 300))
print(rbind(km$lower, km$upper))

# Cases and controls at day 90, weighted by the inverse of their chance of being seen.
lost <- survfit(Surv(time - 0.01 * status, 1 - status) ~ 1, v)
seen <- stepfun(lost$time, c(1, lost$surv), right = TRUE)(pmin(v$time, 90))
case <- v$status == 1 & v$time <= 90
w <- (case | v$time >= 90) / seen
pairs <- outer(w * case, w * !case)
print(sum(pairs * (outer(v$karno, v$karno, "<") + outer(v$karno, v$karno, "==") / 2)) / sum(pairs))
fit <- glm(case ~ karno, quasibinomial("cloglog"), v, weights = w, epsilon = 1e-12)
print(coef(fit)[["karno"]])
