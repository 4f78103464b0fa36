"""Which rows and columns hold the fit in place, and what moves when they change?"""
