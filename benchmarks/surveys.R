# Prints the median seconds from a data frame to a fit with standard errors, and its log-likelihood.
# The arguments are a model of surveys.py, and its CSV file.
suppressMessages({library(mlogit); library(MASS)})
arguments <- commandArgs(TRUE)
frame <- read.csv(arguments[2])

fit_choices <- function(long, ...) {
  mlogit(y ~ x1 + x2 + x3 + x4 | 0, dfidx(long, idx = c("task", "item"), choice = "y", ...))
}
fit_ordered <- function(method) {
  polr(factor(y) ~ x1 + x2 + x3 + x4, frame, method = method, Hess = TRUE)
}
fit_best_worst <- function() {
  worst <- transform(subset(frame, y == 0), y = worst, task = task + max(task) + 1)
  worst[paste0("x", 1:4)] <- -worst[paste0("x", 1:4)]
  fit_choices(rbind(frame, worst))
}
fit <- switch(arguments[1],
  rank = function() fit_choices(frame, ranked = TRUE),
  best_worst = fit_best_worst,
  unlabelled = function() fit_choices(frame),
  wtp_space = function() fit_choices(frame),
  scale = function() fit_choices(frame),
  ordered_logit = function() fit_ordered("logistic"),
  ordered_probit = function() fit_ordered("probit"),
  probit = function() glm(y ~ x1 + x2 + x3 + x4, binomial("probit"), frame),
  stop("unknown model")
)
seconds <- numeric(3)
for (run in 1:3) seconds[run] <- system.time(result <- fit())[["elapsed"]]
cat(median(seconds), format(as.numeric(logLik(result)), digits = 12))
