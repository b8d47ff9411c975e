"""What a free axis can stand for, and the sizes that mean something for each."""

import re
from typing import Literal, NamedTuple

AxisRole = Literal[
    "batch",
    "sequence",
    "speech",  # Symbols, for each of which the model predicts a duration.
    "audio",
    "image",
    "feature_map",
    "volume",
    "channels",
    "frames",  # Images of one item, which the model folds into its batch.
    "boxes",
    "points",  # Things that are scattered onto a grid.
    "bags",  # Items, each of which pools a run of ids,
    "bagged",  # and those ids.
    "count",  # Of the tensors in a sequence.
    "features",
    "new",  # A decoder's tokens in this call,
    "past",  # those in its cache,
    "total",  # and both together.
]


TIMED: tuple[AxisRole, ...] = ("sequence", "speech", "audio", "new", "past")


class Usual(NamedTuple):
    reason: str
    sizes: tuple[int, ...]
    """The first is the default; the others are tried in order if it fails."""


IDS_IN_A_BAG = 16
_TOKENS = (128, 64, 32, 16, 8, 256, 512, 77, 100, 1024, 2048, 4096, 16000)
_PIXELS = (256, 320, 384, 512, 640, 128, 96, 32, 225, 257, 299, 227, 240, 416, 448, 518, 1024, 28)
_SAMPLES = (16000, 16384, 8000, 4096, 2048, 1024, 512, 480, 256, 160, 32000, 48000, 160000, 480000)

USUAL: dict[AxisRole, Usual] = {
    "batch": Usual("a batch of one", (1, 2, 4, 8, 16, 32, 128)),
    "sequence": Usual("a common sequence length", _TOKENS),
    "speech": Usual("a short sentence to speak", (32, 16, 8, 64, 128)),
    "audio": Usual("a second of sound at 16 kHz", _SAMPLES),
    "image": Usual("a common image size", (224, *_PIXELS, 64)),
    "feature_map": Usual("a common feature map", (64, 224, 56, 14, 7, 16, *_PIXELS)),
    "volume": Usual("a small volume", (32, 64, 96, 16, 128, 112, 8)),
    "channels": Usual("colour channels", (3, 1, 4)),
    "boxes": Usual("a common number of boxes", (1000, 100, 8)),
    "frames": Usual("a short clip", (16, 8, 32, 4, 2)),
    "points": Usual("a common number of points", (4096, 1024, 256, 64, 16)),
    "bags": Usual("a few bags", (8, 2, 1)),
    "bagged": Usual(f"{IDS_IN_A_BAG} ids for each bag", (128,)),
    "count": Usual("a few tensors", (4, 8, 2, 3, 16, 1)),
    "features": Usual("as many features as the model reads", ()),
    "new": Usual("a prompt", _TOKENS[:5]),
    "past": Usual("the tokens so far", (127, 63, 31, 15, 7, 3, 1)),
    "total": Usual("the cached and the new tokens together", ()),
}

_HINTS: tuple[tuple[AxisRole, str], ...] = (
    ("batch", r"batch|^(b|bs|bsz|n)$"),
    ("channels", r"channel|^c$"),
    ("image", r"height|width|^(h|w)$"),
    ("audio", r"audio|wav|pcm|^(n_|num_)?samples$"),
    ("boxes", r"box|anchor"),
    ("sequence", r"seq|len|time|frame|token|step|node|edge|point|^(t|s|l)$"),
)


def role_by_name(name: str) -> AxisRole | None:
    """None for a name such as `batch_max_length`, which could be a batch or not."""
    roles = [role for role, hint in _HINTS if re.search(hint, name, re.IGNORECASE)]
    return None if not roles or (roles[0] == "batch" and roles[1:]) else roles[0]


def is_plain_batch_name(name: str) -> bool:
    """Such as `batch_size` or `image_batch`, and unlike `rows_in_batch`."""
    plain = re.fullmatch(r"([a-z]+_)?batch(_?size)?|bs|bsz", name, re.IGNORECASE)
    return bool(plain) and role_by_name(name) == "batch"
