"""Do the mode and the draws belong to the same model?"""
