# Shared by the scripts beside this file, each of which times one R package:
#
#     Rscript tests/benchmarks/peers/<package>.R <case> <folder>
#
# <folder> holds visits.csv and subjects.csv. A script prints the package's estimates, then a last
# line "<seconds> <log-likelihood or NA>". It exits with status 3 if the package is not installed
# and 2 if the arguments are wrong. Set OMP_NUM_THREADS=1 and OPENBLAS_NUM_THREADS=1 when calling:
# the BLAS reads them as R starts, before a script could.

COHORT_MARKER <- cognition ~ t * (current + former) + age + male
LANDMARK <- 5
HORIZONS <- 6:10

# The two tables, sorted, with the subjects' columns repeated on their visits.
read_tables <- function(folder) {
  subjects <- read.csv(file.path(folder, "subjects.csv"))
  visits <- read.csv(file.path(folder, "visits.csv"))
  is_cohort <- "smoking" %in% names(subjects)
  if (is_cohort) {
    subjects$current <- as.numeric(subjects$smoking == "current")
    subjects$former <- as.numeric(subjects$smoking == "former")
    subjects$first_time <- pmin(subjects$dementia_time, subjects$death_time)
    subjects$first_cause <- ifelse(subjects$dementia == 1, 1, 2 * subjects$death)
    subjects$any_event <- as.numeric(subjects$first_cause > 0)
  }
  visits <- merge(visits, subjects[c("id", setdiff(names(subjects), names(visits)))], by = "id")
  list(
    visits = visits[order(visits$id, visits[[if (is_cohort) "t" else "year"]]), ],
    subjects = subjects[order(subjects$id), ]
  )
}

# What is known at the landmark about the PBC subjects still at risk then.
landmark_history <- function(visits) {
  history <- visits[visits$years > LANDMARK & visits$year <= LANDMARK, ]
  history$years <- LANDMARK
  history$death <- 0
  history
}

# Time `work()`. A call under 5 seconds is noisy, so it gets the fastest of three runs.
timed <- function(work) {
  seconds <- system.time(value <- work())[["elapsed"]]
  if (seconds < 5) {
    seconds <- min(seconds, replicate(2, system.time(work())[["elapsed"]]))
  }
  list(seconds = seconds, value = value)
}

report <- function(seconds, estimates, log_likelihood = NA) {
  print(estimates, digits = 5)
  cat(sprintf("%.3f %.3f\n", seconds, as.numeric(log_likelihood)))
}

# Run the case named on the command line. Each of `cases` is a function(visits, subjects).
run_case <- function(package, cases) {
  args <- commandArgs(trailingOnly = TRUE)
  if (length(args) != 2 || !args[1] %in% names(cases)) {
    message("Usage: Rscript ", package, ".R <", paste(names(cases), collapse = "|"), "> <folder>")
    quit(status = 2)
  }
  if (!nzchar(system.file(package = package))) {
    message(package, " is not installed")
    quit(status = 3)
  }
  suppressPackageStartupMessages(library(package, character.only = TRUE))
  cat(package, format(packageVersion(package)), "\n")
  tables <- read_tables(args[2])
  set.seed(1)
  invisible(cases[[args[1]]](tables$visits, tables$subjects))
}
