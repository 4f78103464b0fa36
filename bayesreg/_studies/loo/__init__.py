"""How well does the posterior predict each row from the others?"""
