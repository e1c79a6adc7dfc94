"""Breaking one line of the RTL on purpose, to show that a proof can fail."""

import inspect
import types


def mutated(module, right, wrong):
    """A copy of a Python module with its one ``right`` replaced by ``wrong``."""
    source = inspect.getsource(module)
    assert source.count(right) == 1, f"{right!r} is not in {module.__name__} exactly once"
    copy = types.ModuleType(module.__name__)
    exec(compile(source.replace(right, wrong), module.__file__, "exec"), vars(copy))
    return copy
