# Writes the public tables that only the tests read. data/README.md gives their credits.
trials <- metadat::dat.nissen2007
trials <- with(trials, data.frame(rt = treat.death, nt = treat.total, rc = cont.death, nc = cont.total))
write.csv(trials, "tests/references/rosiglitazone.csv", row.names = FALSE)
