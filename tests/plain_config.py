from sbnmt_jax.config import defaults as get_config

__all__ = ["get_config"]
