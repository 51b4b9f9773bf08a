# Time JMbayes2's fits and predictions. See common.R for how to call it.
#
# The chains run one after another on one core. A posterior has no maximised log-likelihood.

script <- sub("^--file=", "", grep("^--file=", commandArgs(), value = TRUE))
source(file.path(dirname(gsub("~+~", " ", script, fixed = TRUE)), "common.R"))

sample_posterior <- function(event, markers, time, subjects, ...) {
  jm(event, markers, time, data_Surv = subjects, base_hazard = "weibull", cores = 1L, ...)
}

sample_pbc <- function(markers, subjects, ...) {
  event <- coxph(Surv(years, death) ~ trt + age, data = subjects)
  sample_posterior(event, markers, "year", subjects, ...)
}

bilirubin <- function(visits) lme(log(bili) ~ year, random = ~ year | id, data = visits)

fit_pbc <- function(visits, subjects) sample_pbc(bilirubin(visits), subjects)

fit_three_markers <- function(visits, subjects) {
  markers <- list(
    bilirubin(visits),
    lme(albumin ~ year, random = ~ year | id, data = visits),
    lme(log(protime) ~ year, random = ~ year | id, data = visits)
  )
  sample_pbc(markers, subjects)
}

fit_binary <- function(visits, subjects) {
  hepato <- mixed_model(hepato ~ year, random = ~ 1 | id, data = visits, family = binomial())
  sample_pbc(list(bilirubin(visits), hepato), subjects, n_iter = 8000L)
}

fit_cohort <- function(visits, subjects) {
  marker <- lme(cognition ~ t * (current + former) + age + male, random = ~ t | id, data = visits)
  event <- coxph(Surv(first_time, any_event) ~ current + former + age + male, data = subjects)
  sample_posterior(event, marker, "t", subjects, n_chains = 1L)
}

fit_case <- function(fit) {
  function(visits, subjects) {
    run <- timed(function() fit(visits, subjects))
    posterior <- run$value$statistics
    terms <- grep("^(betas|gammas|alphas)", names(posterior$Mean), value = TRUE)
    estimates <- cbind(mean = unlist(posterior$Mean[terms]), sd = unlist(posterior$SD[terms]))
    report(run$seconds, estimates)
  }
}

run_case("JMbayes2", list(
  pbc_value = fit_case(fit_pbc),
  pbc_three_markers = fit_case(fit_three_markers),
  pbc_binary = fit_case(fit_binary),
  cohort_composite_value = fit_case(fit_cohort),
  pbc_predict_intervals = function(visits, subjects) {
    fit <- fit_pbc(visits, subjects)
    history <- landmark_history(visits)
    run <- timed(function() {
      predict(fit, history, times = HORIZONS, process = "event", n_samples = 200L, cores = 1L)
    })
    risk <- with(run$value, tapply(pred, list(id, times), mean))
    cat(nrow(risk), "subjects\n")
    report(run$seconds, head(risk))
  }
))
