# Time lme4's linear mixed model. See common.R for how to call it.

script <- sub("^--file=", "", grep("^--file=", commandArgs(), value = TRUE))
source(file.path(dirname(gsub("~+~", " ", script, fixed = TRUE)), "common.R"))

run_case("lme4", list(
  lmm_cohort_ml = function(visits, subjects) {
    run <- timed(function() {
      fit <- lmer(update(COHORT_MARKER, . ~ . + (1 + t | id)), data = visits, REML = FALSE)
      list(fit = fit, se = sqrt(diag(as.matrix(vcov(fit)))))
    })
    fit <- run$value$fit
    report(run$seconds, cbind(estimate = fixef(fit), se = run$value$se), logLik(fit))
  }
))
