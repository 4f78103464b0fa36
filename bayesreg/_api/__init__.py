"""The public classes and functions: they check arguments, ask the studies, and print and draw the results."""
