# Prints the values from survival and flexsurv that the tests of event histories expect.
library(survival)
library(flexsurv)
options(digits = 9)

heart <- read.csv("data/heart.csv")
changing <- Surv(start, stop, event) ~ age + surgery + transplant
for (family in c("weibullPH", "gompertz")) print(flexsurvreg(changing, data = heart, dist = family))
print(cox.zph(coxph(changing, heart)))
print(cox.zph(coxph(Surv(time, status) ~ karno + celltype + trt, read.csv("data/veteran.csv"))))
print(concordance(Surv(start, stop, event) ~ I(-age), heart)$concordance)

mgus <- read.csv("data/mgus.csv")
mgus$cause <- factor(mgus$cause, c("none", "death", "progression"))
print(summary(survfit(Surv(years, cause) ~ 1, mgus), times = c(10, 20, 30))$pstate)
for (cause in c("death", "progression")) {
  print(survreg(Surv(years, mgus$cause == .GlobalEnv$cause) ~ age + sex, mgus)$loglik[2])
}

lungs <- read.csv("data/lung_transplants.csv")
lungs$entered <- factor(lungs$entered, c("none", "bos", "dead"))
print(summary(survfit(Surv(start, stop, entered) ~ 1, lungs, id = id), times = c(1, 5, 10))$pstate)

# With id=, survival 3.8.12 counts only 56 of these 76 infections, and gives 0.180 and 0.664.
cgd <- read.csv("data/cgd.csv")
print(summary(survfit(Surv(start, stop, infection) ~ treat, cgd, cluster = id), times = 300)$cumhaz)
