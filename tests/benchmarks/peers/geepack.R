# Time geepack's estimating equations. See common.R for how to call it.

script <- sub("^--file=", "", grep("^--file=", commandArgs(), value = TRUE))
source(file.path(dirname(gsub("~+~", " ", script, fixed = TRUE)), "common.R"))

run_case("geepack", list(
  gee_cohort_exchangeable = function(visits, subjects) {
    run <- timed(function() geeglm(COHORT_MARKER, id = id, data = visits, corstr = "exchangeable"))
    report(run$seconds, cbind(estimate = coef(run$value), se = sqrt(diag(vcov(run$value)))))
  }
))
