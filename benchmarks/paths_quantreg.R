# quantreg's median lasso at each alpha, for robust_paths.py: Rscript paths_quantreg.R FOLDER METHOD
suppressMessages(library(quantreg))
arguments <- commandArgs(trailingOnly = TRUE)
read <- function(name) {
  path <- file.path(arguments[1], name)
  readBin(path, "double", file.size(path) / 8)
}
y <- read("y")
X <- cbind(1, matrix(read("X"), nrow = length(y)))
p <- ncol(X) - 1
fit <- function(alpha) {
  lambda <- 2 * length(y) * alpha # Its penalty is the median's loss on rows of the identity, which halves it.
  if (arguments[2] == "lasso") {
    return(rq.fit.lasso(X, y, lambda = c(0, rep(lambda, p)))$coefficients)
  }
  rows <- rbind(X, cbind(0, diag(lambda, p)))
  suppressWarnings(rq.fit(rows, c(y, numeric(p)), method = arguments[2])$coefficients)
}
alphas <- read("alphas")
invisible(fit(alphas[1]))
seconds <- system.time(path <- sapply(alphas, fit))
writeBin(c(sum(seconds[1:2]), path), file.path(arguments[1], "answer"))
