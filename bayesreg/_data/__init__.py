"""Users' tables, turned into the standardised arrays that the solvers and samplers take."""
