"""How uncertain is the estimate, if the likelihood is not taken on trust?"""
