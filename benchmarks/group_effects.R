# Fits one model with one peer, and prints its seconds and estimates as JSON.
# Arguments: the peer, the family, the formula, a CSV file, and a small CSV file for the warm-up.
arguments <- commandArgs(trailingOnly = TRUE)
peer <- arguments[1]
family <- arguments[2]
formula <- as.formula(arguments[3])
suppressMessages(library(peer, character.only = TRUE))

fit_model <- function(data) {
  switch(paste(peer, family),
    "lme4 normal" = lmer(formula, data, REML = FALSE),
    "lme4 poisson" = glmer(formula, data, family = poisson),
    "glmmTMB poisson" = glmmTMB(formula, data, family = poisson),
    "glmmTMB negative_binomial" = glmmTMB(formula, data, family = nbinom2),
    "fixest poisson" = fepois(formula, data, notes = FALSE),
    stop("no such peer and family")
  )
}

invisible(suppressMessages(suppressWarnings(fit_model(read.csv(arguments[5])))))
data <- read.csv(arguments[4])
seconds <- system.time(fit <- suppressWarnings(fit_model(data)))[["elapsed"]]
coefficients <- switch(peer, lme4 = fixef(fit), glmmTMB = fixef(fit)$cond, fixest = coef(fit))
result <- list(
  seconds = seconds,
  log_likelihood = as.numeric(logLik(fit)),
  coefficients = as.list(coefficients)
)
cat(jsonlite::toJSON(result, auto_unbox = TRUE, digits = NA))
