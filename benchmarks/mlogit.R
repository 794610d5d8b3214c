# Prints the median seconds that mlogit takes from the crackers' data frame to a nested fit.
suppressMessages(library(mlogit))
frame <- read.csv(commandArgs(TRUE)[1])
frame$lastChoice <- NULL
nests <- list(national = c("sunshine", "keebler", "nabisco"), private = "private")
fit <- function() {
  long <- dfidx(frame, choice = "choice", varying = 2:13, sep = "_")
  mlogit(choice ~ price + disp + feat, long, nests = nests, constPar = c("iv:private" = 1))
}
cat(median(replicate(6, system.time(fit())[["elapsed"]])[-1]))
