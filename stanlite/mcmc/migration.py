"""Converts the change of coordinates in a checkpoint of release 0.4.0.

That release recognized fewer priors of group effects. So a program may now have more effects, and an effect
may have another location and scale.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from stanlite.density.group_effects import Effect, get_context_layout, get_effect_slices
from stanlite.dsl.conversion import from_numpy
from stanlite.mcmc.adaptation.reparameterization import apply_transform


def compute_model_position(entries: Mapping[str, np.ndarray]) -> np.ndarray:
    """Return the stored position in the model's coordinates, using only stored values."""
    keys = ("release_effects", "release_parameters", "release_outputs", "position")
    arrays = tuple(entries[key].copy() for key in keys)
    apply_transform(*from_numpy(arrays))
    return arrays[-1]


def convert_parameters(entries: Mapping[str, np.ndarray], effects: Sequence[Effect]) -> np.ndarray:
    """Return the stored transform parameters in the layout of `effects`. New effects are disabled."""
    stored_effects = [Effect(*row) for row in entries["release_effects"].tolist()]
    stored_indexes = {effect._replace(offset=0): index for index, effect in enumerate(stored_effects)}
    stored, parameters = entries["release_parameters"], np.zeros(get_context_layout(effects).parameter_count)
    for index, effect in enumerate(effects):
        if (stored_index := stored_indexes.get(effect._replace(offset=0))) is not None:
            parameters[index] = stored[stored_index]
            sources = get_effect_slices(from_numpy(stored), len(stored_effects), stored_effects[stored_index])
            for target, source in zip(
                get_effect_slices(from_numpy(parameters), len(effects), effect), sources
            ):
                target[...] = source
    return parameters
