"""Small well-typed Stan programs, with data, drawn from a seed.

A program has `N` rows, `K` predictors and `J` groups. Its reals stay moderate and its branches compare with
constants, so that rounding cannot change its control flow. Some contain domain errors or fatal errors.
Some branch on the switches `flag`, `mode`, `length` and `kinds`, or call random functions of their own.
"""
