"""What did a fit find? Its coefficients and its blocks, as tables."""
