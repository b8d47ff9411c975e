"""Which commit is to blame for what a failed check found."""

from dataclasses import dataclass
from itertools import takewhile

from onnxlab.schema.runs import Run
from onnxlab_api.alerts import findings
from onnxlab_api.gate import commits
from onnxlab_db.tables import VersionRow


@dataclass(frozen=True)
class Blame:
    suspects: list[VersionRow]
    """The versions that changed the model while it got worse, the oldest first."""

    @property
    def version(self) -> VersionRow:
        return self.suspects[-1]

    @property
    def after_commit(self) -> str | None:
        """The last commit that is clear, if more than one follows it."""
        first = self.suspects[0]
        if first.previous is None:
            return None
        near = (first.built_commit, *commits.ancestry_of(first).first_parents[:1])
        skipped = len(near) > 1 and first.previous.built_commit not in near
        return first.previous.commit if skipped or self.suspects[1:] else None


def blame_for(check: VersionRow, run: Run) -> Blame | None:
    """By the order of commits as it is known now. None if the same model has since passed."""
    rivals = {rival.side: rival.version for rival in check.run.rivals}
    base, head, last = rivals.get("base"), rivals.get("head"), check.original
    clear = head if head and findings.are_worse_than_head(run) else base
    if head and not findings.may_be_own(run):
        last = head
    between = [*takewhile(lambda v: v is not clear and not v.approved, commits.lineage(last))]
    if suspects := [each for each in reversed(between) if not commits.is_copy(each)]:
        return Blame(suspects if base else suspects[-1:])
    # An unchanged model can fail too, as on a new budget.
    passed_since = between and between[-1].previous is not clear
    return None if passed_since or not between else Blame([last])
