"""Which penalty predicts held-out rows best?"""
