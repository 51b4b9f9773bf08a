# Time JM's fits and predictions. See common.R for how to call it.
#
# jointModel's defaults are the cases' model: a Weibull baseline and a value link.

script <- sub("^--file=", "", grep("^--file=", commandArgs(), value = TRUE))
source(file.path(dirname(gsub("~+~", " ", script, fixed = TRUE)), "common.R"))

fit_pbc <- function(visits, subjects) {
  marker <- lme(log(bili) ~ year, random = ~ year | id, data = visits)
  event <- coxph(Surv(years, death) ~ trt + age, data = subjects, x = TRUE)
  jointModel(marker, event, timeVar = "year")
}

fit_cohort <- function(visits, subjects) {
  # JM reads the formula back from lme's call, so it is spelled out here.
  marker <- lme(cognition ~ t * (current + former) + age + male, random = ~ t | id, data = visits)
  event <- coxph(
    Surv(first_time, any_event) ~ current + former + age + male,
    data = subjects, x = TRUE
  )
  jointModel(marker, event, timeVar = "t")
}

fit_feature <- function(visits, subjects) {
  marker <- lme(feature ~ year + x, random = ~ year | id, data = visits)
  event <- coxph(Surv(years, death) ~ x, data = subjects, x = TRUE)
  jointModel(marker, event, timeVar = "year")
}

fit_case <- function(fit) {
  function(visits, subjects) {
    run <- timed(function() summary(fit(visits, subjects)))
    tables <- run$value[c("CoefTable-Long", "CoefTable-Event")]
    report(run$seconds, do.call(rbind, tables)[, 1:2], run$value$logLik)
  }
}

predict_case <- function(intervals) {
  function(visits, subjects) {
    fit <- fit_pbc(visits, subjects)
    history <- landmark_history(visits)
    landmarks <- rep(LANDMARK, length(unique(history$id)))
    run <- timed(function() {
      survfitJM(
        fit, history,
        survTimes = HORIZONS, last.time = landmarks, simulate = intervals, M = 200
      )
    })
    risk <- t(sapply(run$value$summaries, function(survival) 1 - survival[, 2]))
    cat(nrow(risk), "subjects\n")
    report(run$seconds, head(risk))
  }
}

run_case("JM", list(
  pbc_value = fit_case(fit_pbc),
  cohort_composite_value = fit_case(fit_cohort),
  screen = fit_case(fit_feature),
  pbc_predict = predict_case(intervals = FALSE),
  pbc_predict_intervals = predict_case(intervals = TRUE)
))
