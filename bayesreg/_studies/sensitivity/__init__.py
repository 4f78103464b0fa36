"""How much do the answers depend on the prior and the likelihood?"""
