"""The parts of the log, and how they are saved."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ctrdist.data.arrays import under
from ctrdist.data.log.reviews import REVIEWS_FILE, Reviews
from ctrdist.data.log.roster import Roster
from ctrdist.data.log.seen import Seen
from ctrdist.data.log.timeline import Timeline


@dataclass(frozen=True)
class Log:
    users: Roster
    items: Roster
    seen: Seen
    timelines: Mapping[str, Timeline]
    """The users' and, if there are reviews, the items'."""
    reviews: Reviews | None

    @property
    def arrays(self) -> dict[str, np.ndarray]:
        parts = {"users": self.users.arrays, "items": self.items.arrays, "seen": vars(self.seen)}
        parts |= {f"by_{side}": timeline.arrays for side, timeline in self.timelines.items()}
        parts |= {"words": {"vectors": self.reviews.vectors}} if self.reviews else {}
        return {f"{part}/{name}": array for part, arrays in parts.items() for name, array in arrays.items()}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray], folder: Path) -> "Log":
        reviews = Reviews(folder / REVIEWS_FILE, arrays["words/vectors"]) if "words/vectors" in arrays else None
        timelines = {side: Timeline(**parts) for side in ("user", "item") if (parts := under(arrays, f"by_{side}/"))}
        users, items = (Roster(under(arrays, prefix)) for prefix in ("users/", "items/"))
        return cls(users, items, Seen(**under(arrays, "seen/")), timelines, reviews)
