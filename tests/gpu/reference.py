"""The two models in PyTorch's own layers.

`reference.py MODEL FOLDER LOSS...` takes the rig's dump, and prints the worst relative errors of the losses
and of the first gradients. It is a program, since PyTorch may open a context that would outlast a test.
"""

import sys
from pathlib import Path

import torch
from torch.nn import functional


def gpt(tokens, weights, batch):
    """Rows go by position and then example."""
    weights = list(weights)
    table, vocabulary = weights.pop(0), weights[-1].shape[1]
    x = table[tokens.view(-1, batch)] + table[vocabulary:, None]

    def norm(x):
        bias, gain = weights.pop(0).T
        return functional.layer_norm(x, x.shape[-1:], gain, bias)

    for _ in range(2):
        qkv = (norm(x) @ weights.pop(0)).view(len(x), batch, 4, 3, -1).permute(3, 1, 2, 0, 4)
        mixed = functional.scaled_dot_product_attention(*qkv, is_causal=True)
        x = x + mixed.permute(2, 0, 1, 3).flatten(2) @ weights.pop(0)
        x = x + functional.gelu(norm(x) @ weights.pop(0)) @ weights.pop(0)
    return (norm(x) @ weights.pop(0)).flatten(0, 1)


def resnet(pixels, weights, batch):
    weights = list(weights)
    side = round((len(pixels) / batch) ** 0.5)

    def convolve(x):
        x = functional.conv2d(x, weights.pop(0).view(3, 3, x.shape[1], -1).permute(3, 2, 0, 1), padding=1)
        bias, gain = weights.pop(0).T.contiguous()
        return functional.batch_norm(x, None, None, gain, bias, training=True)

    x = convolve(pixels.view(side, side, batch, -1).permute(2, 3, 0, 1)).relu()
    for _ in range(2):
        x = (x + convolve(convolve(x).relu())).relu()
    return x.mean((2, 3)) @ weights.pop(0)


def load(folder, name, dtype=torch.float32):
    return [
        torch.frombuffer(bytearray(path.read_bytes()), dtype=dtype).view(*map(int, path.name.split(".")[1:]))
        for path in sorted(folder.glob(f"{name}*"))
    ]


def compare(name, folder, losses):
    weights = [matrix.double().requires_grad_() for matrix in load(folder, "weights")]
    answers = load(folder, "answers", torch.int32)[0].long().flatten()
    if name == "resnet":
        model, data, batch = resnet, load(folder, "input")[0].double(), len(answers)
    else:
        model, data = gpt, load(folder, "input", torch.int32)[0].long()
        batch = len(data) // (len(weights[0]) - weights[-1].shape[1])
    optimiser = torch.optim.AdamW(weights, lr=1e-3, weight_decay=0.01)
    loss_errors, gradient_errors = [], []
    for ours in losses:
        optimiser.zero_grad()
        loss = functional.cross_entropy(model(data, weights, batch), answers)
        loss.backward()
        loss_errors.append(abs(ours / loss.item() - 1))
        gradient_errors = gradient_errors or [
            ((own - matrix.grad).norm() / matrix.grad.norm()).item()
            for own, matrix in zip(load(folder, "gradients"), weights, strict=True)
        ]
        optimiser.step()
    return torch.tensor(loss_errors).max().item(), torch.tensor(gradient_errors).max().item()


print(*compare(sys.argv[1], Path(sys.argv[2]), [float(word) for word in sys.argv[3:]]))
