"""Formulas: from text and a table to numeric columns, and the same columns for new rows."""
