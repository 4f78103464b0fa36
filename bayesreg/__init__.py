from bayesreg._errors import BayesregWarning, InputError
