"""Prints the GB/s of PyTorch's copies both ways at once, each way, with the sizes of `pcie_duplex_gbps`."""

import torch

COPIES = 6
on_gpu = torch.zeros(2, 16 << 20, dtype=torch.uint8, device="cuda")
host, side = on_gpu.cpu().pin_memory(), torch.cuda.Stream()


def seconds(timed, beside):
    start, stop = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    start.record()
    for _ in range(COPIES):
        timed[0].copy_(timed[1], non_blocking=True)
        with torch.cuda.stream(side):
            beside[0].copy_(beside[1], non_blocking=True)
    stop.record()
    torch.cuda.synchronize()
    return start.elapsed_time(stop) / 1e3


up, down = (on_gpu[0], host[0]), (host[1], on_gpu[1])
slower = max(min(seconds(*ways) for _ in range(4)) for ways in [(up, down), (down, up)])
print(COPIES * host[0].nbytes / slower / 1e9)
