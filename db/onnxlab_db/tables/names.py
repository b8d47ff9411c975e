"""The tables of names, their versions, accepted slowdowns and suites."""

from datetime import datetime
from typing import Any

from sqlalchemy import ForeignKey, Index, UniqueConstraint
from sqlalchemy.orm import Mapped, mapped_column, relationship

from onnxlab_db.tables.base import Base, Json
from onnxlab_db.tables.lab import ProjectRow
from onnxlab_db.tables.runs import RunRow


class NameRow(Base):
    """The name under which a model is checked from commit to commit."""

    __tablename__ = "names"
    __table_args__ = (UniqueConstraint("project_id", "name"),)

    id: Mapped[int] = mapped_column(primary_key=True)
    project_id: Mapped[int] = mapped_column(ForeignKey("projects.id"))
    name: Mapped[str]
    policy: Mapped[Json]
    """The keys of a spec that all the name's checks share."""
    real_samples: Mapped[Json | None]
    """A `SampleFiles`."""
    archived_at: Mapped[datetime | None]
    badge_key: Mapped[str | None] = mapped_column(index=True, unique=True)
    """The random part of the public badge's address. It shows the status and opens nothing else."""

    project: Mapped[ProjectRow] = relationship(lazy="joined", innerjoin=True)


class FormerNameRow(Base):
    """What a name was called before it was renamed. No name of the project has this text."""

    __tablename__ = "former_names"

    project_id: Mapped[int] = mapped_column(ForeignKey("projects.id"), primary_key=True)
    name: Mapped[str] = mapped_column(primary_key=True)
    name_id: Mapped[int] = mapped_column(ForeignKey("names.id"), index=True)


def _other_version(column: str) -> Any:
    """Refer to another version with no foreign key, since that one may have arrived later."""
    join = f"remote(VersionRow.id) == foreign(VersionRow.{column})"
    return relationship(primaryjoin=join, post_update=True)


class VersionRow(Base):
    """One check of a name. Ids rise in the order of submission."""

    __tablename__ = "versions"
    __table_args__ = (
        Index(None, "name_id", "target_branch", "id"),
        Index(None, "name_id", "target_branch", "position"),
        Index(None, "name_id", "built_commit"),
        Index(None, "name_id", "id"),
    )

    id: Mapped[int] = mapped_column(primary_key=True)
    name_id: Mapped[int] = mapped_column(ForeignKey("names.id"))
    run_id: Mapped[str] = mapped_column(ForeignKey("runs.id"), unique=True)
    sent_as: Mapped[str | None]
    """The former name that the check was submitted under, if it was."""
    branch: Mapped[str | None]
    commit: Mapped[str | None] = mapped_column(index=True)
    pull_request: Mapped[str | None]
    target_branch: Mapped[str]
    repository: Mapped[str | None]
    ancestry: Mapped[Json | None]
    """An `Ancestry`."""
    built_commit: Mapped[str | None]
    """The hash by which other versions' ancestries name this one."""
    landed: Mapped[bool]
    """Whether the version is on its target branch, by the word of a token that moves baselines."""
    overtaken: Mapped[bool] = mapped_column(default=False)
    """Whether the version would have landed, but its commit is an old one."""
    position: Mapped[int | None]
    """A landed version's place on its target branch, in the order of the commits."""
    previous_id: Mapped[int | None]
    """The version that it was built on: the nearest one that the lab has."""
    waits_for_id: Mapped[int | None]
    """An earlier version, whose check must end before this one starts."""
    approved: Mapped[bool] = mapped_column(default=False)
    """Whether it landed and was the first, passed or was accepted. Later ones are held to it."""
    recheck_of_id: Mapped[int | None] = mapped_column(index=True)
    """The landed version that this checks again, if the lab itself submitted this check."""
    recheck_due_at: Mapped[datetime | None] = mapped_column(index=True)
    overrides: Mapped[Json]
    """The keys of a spec that its check laid over the policy."""
    risk_shares: Mapped[int] = mapped_column(default=1)
    """How many checks share one risk of a false alarm: this one, and the others of its suite."""
    baseline_since: Mapped[datetime | None]
    is_baseline: Mapped[bool] = mapped_column(default=False, index=True)
    """Whether this is the last approved version that its branch's newest commit builds on."""
    pinned: Mapped[bool] = mapped_column(default=False, index=True)

    name: Mapped[NameRow] = relationship(lazy="joined", innerjoin=True)
    run: Mapped[RunRow] = relationship(back_populates="version")
    previous: Mapped["VersionRow | None"] = _other_version("previous_id")
    waits_for: Mapped["VersionRow | None"] = _other_version("waits_for_id")
    recheck_of: Mapped["VersionRow | None"] = _other_version("recheck_of_id")

    @property
    def original(self) -> "VersionRow":
        """The version that this check decides about: itself, unless this is a recheck."""
        return self.recheck_of or self


class AcceptanceRow(Base):
    """Somebody's approval of what a check found."""

    __tablename__ = "acceptances"

    version_id: Mapped[int] = mapped_column(ForeignKey("versions.id"), primary_key=True)
    document: Mapped[Json]
    created_at: Mapped[datetime]
    landed_as: Mapped[int | None]
    """The id of the first version on the target branch that contains the approved change."""

    version: Mapped[VersionRow] = relationship(lazy="joined", innerjoin=True)


class SuiteRow(Base):
    """One check of several names at one commit."""

    __tablename__ = "suites"
    __table_args__ = (
        Index(None, "project_id", "name", "created_at"),
        UniqueConstraint("project_id", "idempotency_key"),
    )

    id: Mapped[str] = mapped_column(primary_key=True)
    project_id: Mapped[int] = mapped_column(ForeignKey("projects.id"))
    name: Mapped[str]
    target_branch: Mapped[str]
    commit: Mapped[str | None] = mapped_column(index=True)
    built_commit: Mapped[str | None] = mapped_column(index=True)
    landed: Mapped[bool]
    """Whether the commit is on its target branch, by the word of a token that moves baselines."""
    source: Mapped[Json]
    """The keys of an `Origin` and of an `Ancestry`."""
    entries: Mapped[list[Json]]
    """One for each model. They name their runs with no foreign key, as names can be removed."""
    idempotency_key: Mapped[str | None]
    request_digest: Mapped[str]
    created_at: Mapped[datetime]
    cancelled_at: Mapped[datetime | None]
