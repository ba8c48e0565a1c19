"""Whitens latent Gaussian fields: x = m(φ) + C(φ)⁻ᵀu, where C·Cᵀ approximates the precision of x given φ.

The change of coordinates is exact for any m and C, so a poor approximation costs only speed.
"""

from stanlite.mcmc.fields.candidates import create_whitenings
from stanlite.mcmc.fields.laplace import MarginalFit, fit_laplace
from stanlite.mcmc.fields.selection import find_field_structure
from stanlite.mcmc.fields.structure import FieldStructure
from stanlite.mcmc.fields.whitening import Whitening, load_whitening

__all__ = [
    "FieldStructure",
    "MarginalFit",
    "Whitening",
    "create_whitenings",
    "find_field_structure",
    "fit_laplace",
    "load_whitening",
]
