"""One face for PyTorch on a real GPU and on the emulator, so that the same tests run on both."""

import contextlib

import emulator
import torch

import einloom


def moved_bytes():
    devices = einloom.stats()["devices"].items()
    return sum(row["bytes_to_device"] + row["bytes_to_host"] for name, row in devices if name.startswith("cuda"))


def own_allocations():
    return sum(row["allocations"] for name, row in einloom.stats()["devices"].items() if name.startswith("cuda"))


class Real:
    is_real = True
    device = "cuda"

    def host(self, tensor):
        return tensor.cpu()

    def allocated_bytes(self):
        return torch.cuda.memory_allocated()

    @contextlib.contextmanager
    def side_stream(self):
        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            yield
        torch.cuda.current_stream().wait_stream(stream)

    @contextlib.contextmanager
    def capture(self):
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            yield graph

    def release_cache(self):
        torch.cuda.empty_cache()

    @contextlib.contextmanager
    def unattended(self):
        """Fails if the host waits for the GPU, which is kept busy for a second, or if anything is transferred."""
        before = moved_bytes(), own_allocations()
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
            torch.cuda._sleep(1000)  # The profiler is slow to see its first kernel.
            torch.cuda.synchronize()
            torch.cuda._sleep(2 * 10**9)
            (slept := torch.cuda.Event()).record()
            torch.cuda.set_sync_debug_mode("error")
            try:
                yield
            finally:
                torch.cuda.set_sync_debug_mode("default")
            has_waited = slept.query()
        names = sorted({event.name for event in profile.events()})
        assert not has_waited, names
        assert not [name for name in names if "HtoD" in name or "DtoH" in name], names
        assert (moved_bytes(), own_allocations()) == before


class Emulated:
    is_real = False
    device = "cpu"

    def __init__(self, gpu):
        self.gpu = gpu
        self.capture = gpu.capture

    def host(self, tensor):
        tensor = tensor.clone()
        self.gpu.on_host.add(tensor.untyped_storage())
        return tensor

    def allocated_bytes(self):
        """Only those that Einloom holds outside any tensor."""
        return self.gpu.lent_bytes()

    def side_stream(self):
        return self.gpu.on_stream(0x51DE)

    def release_cache(self):
        pass

    @contextlib.contextmanager
    def unattended(self):
        before = emulator.counts()
        yield
        changes = {name: count - before[name] for name, count in emulator.counts().items()}
        assert changes["launches"] + changes["graph_launches"] > 0
        assert changes["waits"] == changes["transfers"] == changes["allocations"] == 0, changes
