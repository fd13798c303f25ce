"""Makes Einloom take PyTorch's CPU tensors for CUDA ones, by standing between it and PyTorch's table for DLPack.

Import this after emulator.start, and before Einloom first meets a tensor.
"""

import contextlib
import ctypes
import weakref
from ctypes import POINTER, c_char_p, c_int, c_int32, c_int64, c_size_t, c_uint32, c_uint64, c_void_p, py_object

import torch

from einloom import _pytorch as hooks

from . import driver

CUDA = 2  # DLPack's number for it.
CAPSULE = b"dlpack_exchange_api"


def structure(**fields):
    return type("Structure", (ctypes.Structure,), {"_fields_": list(fields.items())})


Tensor = structure(
    data=c_void_p,
    device_type=c_int32,
    device=c_int32,
    rank=c_int32,
    dtype=c_uint32,
    shape=POINTER(c_int64),
    strides=POINTER(c_int64),
    offset=c_uint64,
)
Deleter = ctypes.CFUNCTYPE(None, c_void_p)
Managed = structure(version=c_uint32 * 2, context=c_void_p, deleter=Deleter, flags=c_uint64, tensor=Tensor)
SetError = ctypes.CFUNCTYPE(None, c_void_p, c_char_p, c_char_p)
Allocate = ctypes.CFUNCTYPE(c_int, POINTER(Tensor), POINTER(c_void_p), c_void_p, SetError)
Describe = ctypes.PYFUNCTYPE(c_int, py_object, POINTER(Tensor))
CurrentStream = ctypes.CFUNCTYPE(c_int, c_int32, c_int32, POINTER(c_void_p))
Table = structure(
    version=c_uint32 * 2,
    earlier=c_void_p,
    allocate=Allocate,
    unused=c_void_p * 2,
    describe=Describe,
    current_stream=CurrentStream,
)


class Graph:
    """As in PyTorch, what is allocated during a capture lasts as long as the graph."""

    def __init__(self):
        self.handle, self.pool = c_void_p(), []

    def replay(self):
        gpu.lent_bytes()
        call("cuGraphLaunch", self.handle, None)

    def __del__(self):
        if self.handle:
            call("cuGraphDestroy", self.handle)


def call(name, *arguments):
    driver.cuCtxPushCurrent_v2(gpu.context)
    code = getattr(driver, name)(*arguments)
    driver.cuCtxPopCurrent_v2(ctypes.byref(c_void_p()))
    if code:
        driver.cuGetErrorString(code, ctypes.byref(text := c_char_p()))
        raise RuntimeError(f"{name} gave CUDA's error {code}: {text.value.decode()}")


class Gpu:
    """While `is_on`, tensors are on GPU number `index`, unless their storage is in `on_host`."""

    capacity = 8 << 30

    def __init__(self):
        self.is_on, self.index, self.device_type, self.stream, self.graph = False, 0, CUDA, None, None
        self.on_host = weakref.WeakSet()
        self.adopted = weakref.WeakKeyDictionary()  # For each storage: its place, and what disowns that.
        self.lent = []  # The description and the tensor of each block that Einloom took from the allocator.
        self.context = c_void_p()
        driver.cuDevicePrimaryCtxRetain(ctypes.byref(self.context), 0)

        get_pointer = ctypes.PYFUNCTYPE(c_void_p, py_object, c_char_p)(("PyCapsule_GetPointer", ctypes.pythonapi))
        new_capsule = ctypes.PYFUNCTYPE(py_object, c_void_p, c_char_p, c_void_p)(("PyCapsule_New", ctypes.pythonapi))
        self.real = Table.from_address(get_pointer(hooks.exchange_api, CAPSULE))
        self.table = Table.from_buffer_copy(self.real)
        self.table.allocate = Allocate(self.allocate)
        self.table.describe = Describe(self.describe)
        self.table.current_stream = CurrentStream(self.current_stream)
        self.deleter = Deleter(("emulator_mark_deleted", driver))
        ctypes.pythonapi.Py_IncRef(py_object(self))  # Einloom may free a call while Python shuts down.
        hooks.exchange_api = new_capsule(ctypes.addressof(self.table), CAPSULE, None)
        hooks.empty_on_gpu = self.empty

    def adopt(self, storage):
        """Lets kernels use the storage for as long as it lives."""
        place = storage.data_ptr(), storage.nbytes()
        known, disown = self.adopted.get(storage, (None, None))
        if place != known and all(place):
            if disown:
                disown.detach()
            serial = driver.emulator_adopt(c_void_p(place[0]), c_size_t(place[1]))
            self.adopted[storage] = place, weakref.finalize(storage, driver.emulator_disown, c_void_p(place[0]), serial)

    def empty(self, shape, strides, dtype, index):
        tensor = torch.empty_strided(shape, strides, dtype=dtype)
        ctypes.memset(tensor.data_ptr(), 0xFF, tensor.untyped_storage().nbytes())
        if self.graph:
            self.graph.pool.append(tensor.untyped_storage())
        return tensor

    def describe(self, tensor, described):
        try:
            self.real.describe(tensor, described)
            if self.is_on and (storage := tensor.untyped_storage()) not in self.on_host:
                self.adopt(storage)
                described[0].device_type, described[0].device = self.device_type, self.index
        except (BufferError, RuntimeError):
            return -1
        return 0

    def allocate(self, prototype, result, context, set_error):
        length = prototype[0].shape[0]
        if length > self.capacity - self.lent_bytes():
            set_error(context, b"MemoryError", b"CUDA out of memory")
            return -1
        block = self.empty([length], [1], torch.uint8, self.index)
        self.adopt(block.untyped_storage())
        managed = Managed(version=self.real.version, deleter=self.deleter, tensor=prototype[0])
        managed.tensor.data = block.data_ptr()
        result[0] = ctypes.addressof(managed)
        self.lent.append((managed, block))
        return 0

    def lent_bytes(self):
        """Frees the blocks that Einloom has given back, and counts the others."""
        self.lent = [(managed, block) for managed, block in self.lent if managed.version[0]]
        return sum(block.numel() for _, block in self.lent)

    def current_stream(self, device_type, index, stream):
        stream[0] = self.stream
        return 0

    @contextlib.contextmanager
    def on_stream(self, stream):
        earlier, self.stream = self.stream, stream
        try:
            yield
        finally:
            self.stream = earlier

    @contextlib.contextmanager
    def capture(self):
        """Only Einloom's work is captured. PyTorch's own operators run at once."""
        self.graph, stream = Graph(), c_void_p(0xCA97)
        call("cuStreamBeginCapture_v2", stream, 0)
        try:
            with self.on_stream(stream.value):
                yield self.graph
        finally:
            graph, self.graph = self.graph, None
            call("cuStreamEndCapture", stream, ctypes.byref(graph.handle))


gpu = Gpu()
