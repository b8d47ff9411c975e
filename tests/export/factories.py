"""Models for `onnxlab export`. Only its process imports this."""

import os

import torch
from torch import nn


def conv():
    print("A factory may print.")
    width = int(os.environ["CONV_WIDTH"])
    layers = nn.Conv2d(3, width, 3), nn.BatchNorm2d(width), nn.Dropout(), nn.AdaptiveAvgPool2d(1)
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(width, 4)), torch.rand(1, 3, 16, 16)


class Text(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(50, 8)

    def forward(self, ids, mask, scale=1.0):
        hidden = self.table(ids) * mask[..., None] * scale
        return {"hidden": hidden, "mask": mask + 1, "pooled": hidden.mean(1)}


def text():
    return Text(), {"scale": 2.0, "mask": torch.ones(1, 5), "ids": torch.randint(50, (1, 5))}


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def double():
    return Function(lambda x: x * 2), torch.rand(4, 3)


def differs():
    return Function(lambda x: x * (3 if torch.compiler.is_exporting() else 2)), torch.rand(4, 3)


def differs_at_other_sizes():
    def mean(x):
        return x.sum(0) / (4 if torch.compiler.is_exporting() else x.shape[0])

    return Function(mean), torch.rand(4, 3)


def random():
    return Function(lambda x: x + torch.randn_like(x)), torch.rand(4, 3)


def recurrent():
    return nn.LSTM(3, 4, batch_first=True), torch.rand(2, 5, 3)


def branches():
    return Function(lambda x: x if x.sum() > 0 else -x), torch.rand(4, 3)


def fixes_its_batch():
    return Function(lambda x: x.reshape(12)), torch.rand(4, 3)


def wrong_example():
    return nn.Linear(3, 2), torch.rand(4, 5)


def no_example():
    return nn.Linear(3, 2)


def elsewhere():
    return nn.Linear(3, 2, device="meta"), torch.rand(4, 3)


def raises():
    raise ValueError("no weights here")


def program():
    half = torch.export.Dim("half", max=3)
    module = Function(lambda x: (x.reshape(-1, 2, 3).sum(1), x.argmax(1)))
    return torch.export.export(module, (torch.rand(6, 3),), dynamic_shapes=({0: 2 * half},))
