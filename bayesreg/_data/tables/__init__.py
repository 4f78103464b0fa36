"""Files: tables, model files and saved results."""
