# Time FastJM's competing-risks fit. See common.R for how to call it.
#
# FastJM has only a Cox baseline, so its log-likelihood is not comparable with a Weibull model's.

script <- sub("^--file=", "", grep("^--file=", commandArgs(), value = TRUE))
source(file.path(dirname(gsub("~+~", " ", script, fixed = TRUE)), "common.R"))

run_case("FastJM", list(
  cohort_competing = function(visits, subjects) {
    run <- timed(function() {
      jmcs(
        ydata = visits, cdata = subjects,
        long.formula = COHORT_MARKER, random = ~ t | id,
        surv.formula = Surv(first_time, first_cause) ~ current + former + age + male
      )
    })
    fit <- run$value
    terms <- c("beta", "gamma1", "nu1", "gamma2", "nu2")
    estimates <- cbind(estimate = unlist(fit[terms]), se = unlist(fit[paste0("se", terms)]))
    report(run$seconds, estimates, fit$loglike)
  }
))
