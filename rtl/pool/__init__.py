"""The pooling engine: RoI max pooling, RoIAlign and sliding windows."""

from rtl.pool.engine import PoolEngine

__all__ = ["PoolEngine"]
