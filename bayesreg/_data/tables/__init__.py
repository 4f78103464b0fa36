"""Reading the tables that the command line is given."""
