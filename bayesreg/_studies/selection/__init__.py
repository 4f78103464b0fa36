"""Which few terms predict as well as all of them?"""
