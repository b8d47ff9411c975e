"""The roles that a free axis can have, and the sizes that are usual for each."""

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
    "bags",  # The items of an EmbeddingBag, each of which pools a run of ids.
    "bagged",  # The ids of all the bags together.
    "count",  # The tensors in a sequence.
    "features",  # An axis whose size the weights settle.
    "new",  # A decoder's tokens in this call.
    "past",  # The tokens in a decoder's cache.
    "total",  # A decoder's past and new tokens together.
]

TIME_ROLES: tuple[AxisRole, ...] = ("sequence", "speech", "audio", "new", "past")
"""The roles of axes that run along time."""


class UsualSizes(NamedTuple):
    """The sizes that are usual for a role, and the reason that a plan gives for the first."""

    reason: str
    sizes: tuple[int, ...]
    """The first is the default; the others are tried in order if it fails."""


IDS_IN_A_BAG = 16
_TOKENS = (128, 64, 32, 16, 8, 256, 512, 77, 100, 1024, 2048, 4096, 16000)
_PIXELS = (256, 320, 384, 512, 640, 128, 96, 32, 225, 257, 299, 227, 240, 416, 448, 518, 1024, 28)
_SAMPLES = (16000, 16384, 8000, 4096, 2048, 1024, 512, 480, 256, 160, 32000, 48000, 160000, 480000)

USUAL_SIZES: dict[AxisRole, UsualSizes] = {
    "batch": UsualSizes("a batch of one", (1, 2, 4, 8, 16, 32, 128)),
    "sequence": UsualSizes("a common sequence length", _TOKENS),
    "speech": UsualSizes("a short sentence to speak", (32, 16, 8, 64, 128)),
    "audio": UsualSizes("a second of sound at 16 kHz", _SAMPLES),
    "image": UsualSizes("a common image size", (224, *_PIXELS, 64)),
    "feature_map": UsualSizes("a common feature map", (64, 224, 56, 14, 7, 16, *_PIXELS)),
    "volume": UsualSizes("a small volume", (32, 64, 96, 16, 128, 112, 8)),
    "channels": UsualSizes("colour channels", (3, 1, 4)),
    "boxes": UsualSizes("a common number of boxes", (1000, 100, 8)),
    "frames": UsualSizes("a short clip", (16, 8, 32, 4, 2)),
    "points": UsualSizes("a common number of points", (4096, 1024, 256, 64, 16)),
    "bags": UsualSizes("a few bags", (8, 2, 1)),
    "bagged": UsualSizes(f"{IDS_IN_A_BAG} ids for each bag", (128,)),
    "count": UsualSizes("a few tensors", (4, 8, 2, 3, 16, 1)),
    "features": UsualSizes("as many features as the model reads", ()),
    "new": UsualSizes("a prompt", _TOKENS[:5]),
    "past": UsualSizes("the tokens so far", (127, 63, 31, 15, 7, 3, 1)),
    "total": UsualSizes("the cached and the new tokens together", ()),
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
    """Guess a role from the name of an axis or an input.

    None if the name tells nothing, or could be a batch or not, such as `batch_max_length`.
    """
    roles = [role for role, hint in _HINTS if re.search(hint, name, re.IGNORECASE)]
    return None if not roles or (roles[0] == "batch" and roles[1:]) else roles[0]


def is_plain_batch_name(name: str) -> bool:
    """Whether a name can only mean the batch: `batch_size` does, `rows_in_batch` does not."""
    plain = re.fullmatch(r"([a-z]+_)?batch(_?size)?|bs|bsz", name, re.IGNORECASE)
    return bool(plain) and role_by_name(name) == "batch"
