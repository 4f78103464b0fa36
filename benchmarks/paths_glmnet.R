# glmnet's path, for paths.py: Rscript paths_glmnet.R FOLDER KIND TOLERANCE
suppressMessages(library(glmnet))
arguments <- commandArgs(trailingOnly = TRUE)
read <- function(name) {
  path <- file.path(arguments[1], name)
  readBin(path, "double", file.size(path) / 8)
}
y <- read("y")
X <- matrix(read("X"), nrow = length(y))
alphas <- read("alphas")
glmnet.control(fdev = 0, devmax = 1, thresh = as.numeric(arguments[3]), maxit = 1e7)
fit <- function(lambda) {
  if (arguments[2] == "cox") {
    return(glmnet(X, cbind(time = abs(y), status = y > 0), "cox", lambda = lambda, standardize = FALSE))
  }
  family <- switch(arguments[2], logistic = "binomial", multinomial = "multinomial", "gaussian")
  method <- if (nrow(X) > ncol(X)) "covariance" else "naive"
  glmnet(X, y, family, lambda = lambda, standardize = FALSE, intercept = FALSE, type.gaussian = method)
}
invisible(fit(alphas[1:2]))
seconds <- system.time(path <- fit(alphas))
writeBin(c(sum(seconds[1:2]), unlist(lapply(c(path$beta), as.matrix))), file.path(arguments[1], "answer"))
