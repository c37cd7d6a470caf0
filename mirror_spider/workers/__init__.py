"""How the coordinator gets work done: in this process, in others on this machine, or on a Dask cluster.

The coordinator gives a `Task` to `Workers` (`dispatch.py`). An executor (`pools.py`) takes it to a process
(`process.py`), where a thread (`thread.py`) runs it with that process's `Worker`.
"""
