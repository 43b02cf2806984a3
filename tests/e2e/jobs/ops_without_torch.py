"""Reports ops as the torch adapter does, without the GIL, so that any Python can be tested."""

import ctypes

from tracerd import _agent

# OpStart and PluginApi of agent/core/plugin.h.
words = ctypes.c_uint64 * 5
api = words.from_address(_agent.plugin_api())
begin = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(api[3])
end = ctypes.CFUNCTYPE(None, ctypes.c_uint64, ctypes.c_uint8, ctypes.c_uint8)(api[4])
IS_OP = 1


def op():
    begin(words(_agent.intern(b"op", 2), 1, 0, 0, IS_OP << 32))  # op
    end(1, IS_OP, 0)


class Model:
    _modules = ("one",)

    def __init__(self):
        op()  # init

    def __call__(self):
        yield op()  # generator


def outer():
    for _ in range(100):  # Often enough for the interpreter to specialise the calls.
        model = Model()  # construct
        list(model())  # iterate


_agent.know_modules(Model, Model.__call__, Model.__call__.__code__)
_agent.count_module_steps(True)
outer()  # module
_agent.make_optimizer_step()(outer)
