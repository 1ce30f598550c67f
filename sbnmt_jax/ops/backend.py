"""The kind of device that programs are compiled for, and what it is slow at."""

import jax

_FEW = 2**20  # Numbers, which a GPU reads in less time than it takes to launch a kernel.


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def is_bound_by_launches(size: int) -> bool:
    return jax.default_backend() == "gpu" and size < _FEW


def inference_options() -> dict[str, int]:
    """For a GPU, XLA would sum a small product in parts, and add them up in a further kernel."""
    return {"xla_gpu_experimental_force_split_k": 1} if jax.default_backend() == "gpu" else {}
