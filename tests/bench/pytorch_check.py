"""What people run instead: the memory, copy, GEMM and all-reduce checks in PyTorch. Prints its rates.

Sizes, inputs and the estimator, the fastest sample, are selftest's.
"""

import json
import os

import torch
import torch.distributed


def fastest(work, samples):
    seconds = []
    for _ in range(samples):
        start, stop = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        torch.cuda._sleep(200_000)  # keeps the GPU busy while Python enqueues, so only the work is timed
        start.record()
        result = work()
        stop.record()
        stop.synchronize()
        seconds.append(start.elapsed_time(stop) / 1e3)
    return min(seconds), result


def copies():
    sent = torch.randint(2**62, (4 << 20,), device="cuda")
    host, back = torch.empty_like(sent, device="cpu").pin_memory(), torch.empty_like(sent)
    down, _ = fastest(lambda: host.copy_(sent, non_blocking=True), 4)
    up, _ = fastest(lambda: back.copy_(host, non_blocking=True), 4)
    assert torch.equal(sent, back)
    return {"pcie_h2d_gbps": sent.nbytes / up / 1e9, "pcie_d2h_gbps": sent.nbytes / down / 1e9}


def gemm():
    a = torch.randint(-255, 256, (8192, 8192), device="cuda").bfloat16()
    b = torch.randint(-7, 8, (8192, 8192), device="cuda").bfloat16()
    seconds, product = fastest(lambda: torch.mm(b, a.T, out_dtype=torch.float32), 8)
    assert torch.equal(product.double(), b.double() @ a.double().T)
    return {"gemm_bf16_tflops": 2 * 8192**3 / seconds / 1e12}


def memory():
    torch.cuda.empty_cache()
    words = torch.empty(int(0.99 * torch.cuda.mem_get_info()[0]) // 8, dtype=torch.int64, device="cuda")
    rates = []
    for pattern in (0x5555555555555555, ~0x5555555555555555):
        seconds, (least, most) = fastest(lambda pattern=pattern: words.fill_(pattern).aminmax(), 1)
        assert least == most == pattern
        rates.append(2 * words.nbytes / seconds / 1e9)
    return {"memory_gbps": max(rates)}


def all_reduce():
    torch.cuda.empty_cache()
    os.environ["NCCL_SOCKET_IFNAME"] = "lo"
    torch.distributed.init_process_group("nccl", store=torch.distributed.HashStore(), rank=0, world_size=1)
    ones = torch.ones(1024, device="cuda")
    torch.distributed.all_reduce(ones)
    assert ones.sum() == 1024
    torch.distributed.destroy_process_group()


figures = copies() | gemm() | memory()
all_reduce()
print(json.dumps(figures))
