"""Finding modes. Solvers ask a prior for its penalty and a likelihood for its derivatives, never for a name."""
