import gc
import inspect
import logging
import os
import tempfile
import time

import jaxtyping
import pytest

gc.set_threshold(100_000)  # As the command line does: tracing makes little garbage.

# Before JAX starts. xdist's workers inherit the folder, and so share compiled programs.
if "PYTEST_XDIST_WORKER" not in os.environ:
    _cache = tempfile.TemporaryDirectory(prefix="sbnmt-tests-")
    os.environ["SBNMT_CACHE"] = _cache.name
# benchmarks/accelerator.py asks for a GPU or TPU.
_PLATFORM = os.environ.get("SBNMT_TEST_PLATFORM", "cpu")
# Tiny models compile for longer than they run.
_QUICK = [
    "--xla_backend_optimization_level=0",
    "--xla_llvm_disable_expensive_passes=true",
    "--xla_cpu_parallel_codegen_split_count=1",
]
os.environ.update(
    JAX_PLATFORMS=_PLATFORM,
    JAX_NUM_CPU_DEVICES="4",
    XLA_FLAGS=" ".join(_QUICK) if _PLATFORM == "cpu" else "--xla_gpu_autotune_level=0",
    XLA_PYTHON_CLIENT_PREALLOCATE="false",
    # No library may go looking for a cloud.
    NO_GCE_CHECK="true",
    GCE_METADATA_HOST="127.0.0.1:9",
    GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT="false",
    FSSPEC_GCS_TOKEN="anon",
    NO_PROXY="127.0.0.1,localhost",
)
if _PLATFORM != "cpu":
    os.environ["JAX_DEFAULT_MATMUL_PRECISION"] = "highest"

# Every call into these packages has its types and its named axes checked, when it is traced.
_PURE = [
    "models",
    "ops",
    "search",
    *(f"training.{m}" for m in ["chunks", "loss", "objective", "step"]),
]
jaxtyping.install_import_hook([f"sbnmt_jax.{name}" for name in _PURE], "beartype.beartype")

import jax  # noqa: E402
from flax import struct  # noqa: E402

from tests import tiny  # noqa: E402


def _leave_unchecked(kind):
    """JAX rebuilds a pytree around placeholders, which its constructor must let through."""
    for each in kind.__subclasses__():
        each.__init__ = inspect.unwrap(each.__init__)
        _leave_unchecked(each)


_leave_unchecked(struct.PyTreeNode)


def pytest_collection_finish():
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def _compilation_cache():
    from sbnmt_jax.runtime.compilation import cache_compilations

    cache_compilations()
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


@pytest.fixture(autouse=True)
def _compiled_programs():
    started = time.monotonic()
    yield
    if time.monotonic() > started + 0.3:  # A quicker test compiled nothing.
        tiny.limit_compiled_programs()


@pytest.fixture(autouse=True)
def _logging():
    """Undoes what the command line sets up, so that `caplog` sees every message."""
    log = logging.getLogger("sbnmt_jax")
    log.handlers, log.propagate = [], True
    log.setLevel(logging.INFO)


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    return tiny.write_corpus(tmp_path_factory.mktemp("corpus"))


@pytest.fixture(scope="session")
def run(corpus, tmp_path_factory):
    """A finished two-pass run. Copy it before changing it."""
    workdir = tmp_path_factory.mktemp("run")
    tiny.train(corpus, workdir)
    return workdir
