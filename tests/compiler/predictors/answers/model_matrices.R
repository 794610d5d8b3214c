# Writes model_matrices.json: what R makes of some formulas. Run it in this folder with Rscript.
library(jsonlite)
library(splines)

set.seed(1)
data <- expand.grid(f = c("a", "b", "c"), g = c("u", "v"), h = c("m", "n"), copy = 1:3)
data$copy <- NULL
for (name in c("x", "z", "y")) data[[name]] <- round(rnorm(nrow(data)), 2)
data$k <- sample(c(2, 10, 30), nrow(data), replace = TRUE)

same <- c(
  "x", "x + z - 1", "0 + f", "f + g", "0 + f + g", "x * z", "f * x", "f:x", "x + f:x", "f * g",
  "f / g", "f / x", "0 + f:g", "0 + f * g", "0 + x + f", "0 + f:x + g", "g + f:g", "f * g * h",
  "(f + g + x)^2", "f * g * x - f:g:x", "f / g / h", "(f + g):x", "(f + g) / x", "f + f:g:x",
  "x:z + f", "x + x + z - z", "f * g - f", "I(x^2) + I(x * z)", "poly(x, 3)", "f:poly(x, 2)",
  "scale(x) + exp(z)"
)
ours <- c(
  "spline(x, df = 3)", "spline(x, df = 6)", "C(k)", "C(f, ref = \"b\")",
  "C(f, coding = \"sum\") * x"
)
theirs <- c(
  "bs(x, df = 3)", "bs(x, df = 6)", "factor(k)", "relevel(f, \"b\")", "C(f, contr.sum) * x"
)

answer <- function(formula) {
  columns <- model.matrix(as.formula(paste("y ~", formula)), data)
  list(names = I(colnames(columns)), columns = unname(t(columns)))
}
answers <- setNames(lapply(c(same, theirs), answer), c(same, ours))
write_json(list(r = R.version.string, data = data, answers = answers), "model_matrices.json",
  digits = 10, auto_unbox = TRUE
)
