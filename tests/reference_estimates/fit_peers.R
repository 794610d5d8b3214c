# Prints the estimates of the catsup_*, train_* and cigar_* cases as JSON.
# The working directory must hold Catsup.csv, Train.csv and Cigar.csv: see README.md.
suppressMessages({library(mlogit); library(fixest); library(jsonlite)})

describe_tool <- function(package) paste(package, packageVersion(package), "on R", getRversion())
rename_parameters <- function(values) {
  keys <- sub("^\\(Intercept\\):(.*)", "intercept[\\1]", names(values))
  as.list(setNames(as.vector(values), sub("^sd\\.(.*)", "sd(\\1|id)", keys)))
}
get_errors <- function(covariance) rename_parameters(sqrt(diag(covariance)))
cases <- list()

catsup <- read.csv("Catsup.csv")
fit <- mlogit(choice ~ disp + feat + price, dfidx(catsup, varying = 2:13, choice = "choice"))
bread <- solve(-fit$hessian)
cluster_scores <- rowsum(fit$gradient, catsup$id)
cluster_count <- nrow(cluster_scores)
cases$catsup_mnl <- list(
  tool = describe_tool("mlogit"),
  log_likelihood = as.numeric(logLik(fit)),
  parameters = Map(c, rename_parameters(coef(fit)), get_errors(bread)),
  robust_errors = get_errors(bread %*% crossprod(fit$gradient) %*% bread),
  clustered_errors = get_errors(
    bread %*% crossprod(cluster_scores) %*% bread * cluster_count / (cluster_count - 1)
  )
)

train <- transform(read.csv("Train.csv"), choice = sub("choice", "", choice))
train$choiceid <- seq_len(nrow(train))
train[c("price1", "price2")] <- train[c("price1", "price2")] / 1000
train[c("time1", "time2")] <- train[c("time1", "time2")] / 60
train <- dfidx(train, varying = 4:11, sep = "", choice = "choice", idx = list(c("choiceid", "id")))
# From its default start, mlogit stops at a log-likelihood that is 81 lower.
fit <- mlogit(
  choice ~ price + time + change + comfort | 0, train,
  rpar = c(time = "n", comfort = "n"), panel = TRUE, halton = NA, R = 500, start = c(-1, -1, 0, -1, 1, 1)
)
estimates <- ifelse(startsWith(names(coef(fit)), "sd."), abs(coef(fit)), coef(fit))
cases$train_mixed <- list(
  tool = describe_tool("mlogit"),
  log_likelihood = as.numeric(logLik(fit)),
  parameters = lapply(rename_parameters(setNames(estimates, names(coef(fit)))), c, NA)
)

cigar <- transform(read.csv("Cigar.csv"), packs = round(sales * 10))
fits <- list(
  cigar_fixed_effects_normal = feols(log(packs) ~ log(price) + log(ndi) | state + year, cigar),
  cigar_fixed_effects_poisson = fepois(packs ~ log(price) + log(ndi) | state + year, cigar)
)
for (name in names(fits)) {
  fit <- fits[[name]]
  cases[[name]] <- list(
    tool = describe_tool("fixest"),
    estimates = rename_parameters(coef(fit)),
    robust_errors = get_errors(vcov(fit, "hetero")),
    clustered_errors = list(
      state = get_errors(vcov(fit, ~state)),
      year = get_errors(vcov(fit, ~year)),
      state_and_year = get_errors(vcov(fit, ~ state + year))
    )
  )
}
cat(toJSON(cases, auto_unbox = TRUE, digits = 10, na = "null", pretty = TRUE))
