"""Non-reversible parallel tempering (Syed, Bouchard-Côté, Deligiannidis and Doucet 2022)."""
