"""Drawing results with matplotlib, which loads only when one of these modules does."""
