# Prints the numbers in test_functions.py and test_incidence.py: Rscript reference.R
suppressMessages({library(survival); library(prodlim); library(riskRegression)})
options(digits = 12)

seen <- pbcseq[pbcseq$day / 365.25 <= 2, ]
last <- seen[!duplicated(seen$id, fromLast = TRUE), ]
for (step in c(0, 0.5)) {
  years <- last$futime / 365.25
  if (step > 0) years <- ceiling(years / step) * step  # ties between events and censoring
  d <- data.frame(time = years - 2, status = c(0, 2, 1)[last$status + 1], bili = last$bili)
  d <- d[d$time > 0, ]
  risk <- d$bili / (d$bili + 4)
  for (cause in 1:2) {
    s <- Score(list(risk), Hist(time, status) ~ 1, d, times = 5.2, cause = cause,
               null.model = FALSE, se.fit = FALSE)
    cat("step", step, "cause", cause, "AUC", s$AUC$score$AUC, "Brier", s$Brier$score$Brier, "\n")
  }
}

d <- pbcseq[!duplicated(pbcseq$id), ]
d$entry <- round(d$age * 365.25)  # whole days, so that ties are exact
curves <- list(
  summary(survfit(Surv(futime / 365.25, factor(status)) ~ 1, d), times = c(2, 6, 10)),
  summary(survfit(Surv(entry, entry + futime, factor(status)) ~ 1, d, id = id),
          times = c(45, 55, 65) * 365.25)
)
for (s in curves) cat("death", s$pstate[, 3], "se", s$std.err[, 3], "\n")
cat(format(packageVersion("riskRegression")), format(packageVersion("survival")), "\n")
