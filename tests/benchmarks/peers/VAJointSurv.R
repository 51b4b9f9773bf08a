# Time VAJointSurv's fits. See common.R for how to call it.
#
# The package maximises a variational lower bound, which is reported in place of the log-likelihood.
# Its hazard sees a marker's deviation from the mean trajectory, not the marker's value, so the
# hazard's other coefficients differ from a value link's. With several markers it also estimates
# the correlations of their residuals.

script <- sub("^--file=", "", grep("^--file=", commandArgs(), value = TRUE))
source(file.path(dirname(gsub("~+~", " ", script, fixed = TRUE)), "common.R"))

line <- function(time, intercept = FALSE) poly_term(time, raw = TRUE, intercept = intercept)

# A log hazard that is linear in log time is a Weibull.
weibull <- function(time) poly_term(time, raw = TRUE, use_log = TRUE)

pbc_model <- function(formulas) {
  function(visits, subjects) {
    markers <- lapply(formulas, function(formula) {
      marker_term(formula, id, visits, line(year), line(year, intercept = TRUE))
    })
    event <- surv_term(Surv(years, death) ~ trt + age, id, subjects, weibull(years))
    joint_ms_ptr(markers, event)
  }
}

cohort_model <- function(visits, subjects) {
  marker <- marker_term(
    cognition ~ current + former + age + male, id, visits,
    stacked_term(line(t), weighted_term(line(t), current), weighted_term(line(t), former)),
    line(t, intercept = TRUE)
  )
  event <- surv_term(
    Surv(first_time, any_event) ~ current + former + age + male, id, subjects, weibull(first_time)
  )
  joint_ms_ptr(marker, event)
}

fit_case <- function(make_model) {
  function(visits, subjects) {
    run <- timed(function() {
      model <- make_model(visits, subjects)
      optimum <- joint_ms_opt(model, joint_ms_start_val(model))
      covariance <- solve(as.matrix(joint_ms_hess(model, optimum$par)$hessian))
      list(optimum = optimum, se = sqrt(diag(covariance)))
    })
    optimum <- run$value$optimum
    se <- run$value$se
    cat("converged:", optimum$convergence, "\n")
    report(run$seconds, cbind(estimate = optimum$par[seq_along(se)], se = se), -optimum$value)
  }
}

run_case("VAJointSurv", list(
  pbc_value = fit_case(pbc_model(list(log(bili) ~ 1))),
  pbc_three_markers = fit_case(pbc_model(list(log(bili) ~ 1, albumin ~ 1, log(protime) ~ 1))),
  cohort_composite_value = fit_case(cohort_model)
))
