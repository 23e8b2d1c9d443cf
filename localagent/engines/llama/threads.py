"""A lasting pool of CPU threads. Without one, a build with no OpenMP starts new threads in every pass."""

import ctypes
from ctypes import CFUNCTYPE, c_bool, c_int, c_uint32, c_void_p

from localagent.engines.llama.buffers import CPU_DEVICE, backend_function
from localagent.engines.llama.native import ggml


class _Parameters(ctypes.Structure):
    _fields_ = (
        ("cores", c_bool * 512),
        ("threads", c_int),
        ("priority", c_int),
        ("polling", c_uint32),
        ("strict", c_bool),
        ("paused", c_bool),
    )


class ThreadPool:
    def __init__(self, threads: int, *, busy: bool) -> None:
        """Unless they are `busy` in every pass, idle threads sleep at once and do not spin."""
        # The CPU backend may be a plug-in, whose functions only the registry knows.
        cpu = ggml("ggml", "ggml_backend_dev_by_type", c_void_p, c_int)(CPU_DEVICE)
        create = CFUNCTYPE(c_void_p, c_void_p)(backend_function(cpu, "ggml_threadpool_new"))
        self._free = CFUNCTYPE(None, c_void_p)(backend_function(cpu, "ggml_threadpool_free"))
        parameters = _Parameters()
        set_defaults = ggml("ggml-base", "ggml_threadpool_params_init", None, c_void_p, c_int)
        set_defaults(ctypes.byref(parameters), threads)
        parameters.polling *= busy
        self._handle: int = create(ctypes.byref(parameters))

    def attach(self, context: int) -> None:
        attach = ggml("llama", "llama_attach_threadpool", None, c_void_p, c_void_p, c_void_p)
        attach(context, self._handle, self._handle)

    def close(self) -> None:
        """Only after the contexts that use it."""
        self._free(self._handle)
