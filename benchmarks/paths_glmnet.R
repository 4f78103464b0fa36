# glmnet's path, for paths.py: Rscript paths_glmnet.R FOLDER KIND TOLERANCE
suppressMessages(library(glmnet))
arguments <- commandArgs(trailingOnly = TRUE)
read <- function(name) {
  path <- file.path(arguments[1], name)
  readBin(path, "double", file.size(path) / 8)
}
y <- read("y")
is_sparse <- file.exists(file.path(arguments[1], "rows"))
X <- if (is_sparse) {
  Matrix::sparseMatrix(read("rows"), p = read("starts"), x = read("X"), dims = read("shape"), index1 = FALSE)
} else {
  matrix(read("X"), nrow = length(y))
}
alphas <- read("alphas")
glmnet.control(fdev = 0, devmax = 1, thresh = as.numeric(arguments[3]), maxit = 1e7)
fit <- function(lambda) {
  if (arguments[2] == "cox") {
    return(glmnet(X, cbind(time = abs(y), status = y > 0), "cox", lambda = lambda, standardize = FALSE))
  }
  family <- switch(arguments[2], logistic = "binomial", multinomial = "multinomial", "gaussian")
  method <- if (nrow(X) > ncol(X) && !is_sparse) "covariance" else "naive"
  glmnet(X, y, family, lambda = lambda, standardize = FALSE, intercept = is_sparse && family == "gaussian", type.gaussian = method)
}
invisible(fit(alphas[1:2]))
seconds <- system.time(path <- fit(alphas))
writeBin(c(sum(seconds[1:2]), unlist(lapply(c(path$beta), as.matrix))), file.path(arguments[1], "answer"))
