"""Moves pytrees between the host and pmap's one copy a device."""

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import PyTree

from sbnmt_jax.training.step import DEVICES


def replicate(tree: PyTree) -> PyTree:
    """Placed as pmap places its results, so that the second step does not compile again."""
    devices = jax.local_devices()
    sharding = NamedSharding(Mesh(np.array(devices), DEVICES), PartitionSpec(DEVICES))

    def place(x: np.ndarray) -> jax.Array:
        copies = [jax.device_put(np.array(x)[None], device) for device in devices]
        return jax.make_array_from_single_device_arrays((len(devices), *x.shape), sharding, copies)

    return jax.tree.map(place, tree)


def unreplicate(tree: PyTree) -> PyTree:
    """Copies, because the next step reuses the buffers."""
    return jax.tree.map(lambda x: np.array(x.addressable_data(0)).reshape(x.shape[1:]), tree)
