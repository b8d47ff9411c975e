"""Names, their versions, and accepted slowdowns."""

from datetime import datetime

from sqlalchemy import ForeignKey, Index, UniqueConstraint
from sqlalchemy.orm import Mapped, mapped_column, relationship

from onnxlab_db.tables.base import Base, Json
from onnxlab_db.tables.lab import ProjectRow
from onnxlab_db.tables.runs import RunRow


class NameRow(Base):
    __tablename__ = "names"
    __table_args__ = (UniqueConstraint("project_id", "name"),)

    id: Mapped[int] = mapped_column(primary_key=True)
    project_id: Mapped[int] = mapped_column(ForeignKey("projects.id"))
    name: Mapped[str]
    policy: Mapped[Json]
    """The keys of a spec that were set."""
    real_samples: Mapped[Json | None]
    """A `SampleFiles`."""

    project: Mapped[ProjectRow] = relationship(lazy="joined", innerjoin=True)


class VersionRow(Base):
    """Ids rise in the order of submission."""

    __tablename__ = "versions"
    __table_args__ = (Index(None, "name_id", "target_branch", "id"), Index(None, "name_id", "id"))

    id: Mapped[int] = mapped_column(primary_key=True)
    name_id: Mapped[int] = mapped_column(ForeignKey("names.id"))
    run_id: Mapped[str] = mapped_column(ForeignKey("runs.id"), unique=True)
    branch: Mapped[str | None]
    commit: Mapped[str | None]
    pull_request: Mapped[str | None]
    target_branch: Mapped[str]
    repository: Mapped[str | None]
    landed: Mapped[bool]
    """It is on its target branch, by the word of a token that may move baselines."""
    overrides: Mapped[Json]
    """The keys of a spec that its check laid over the policy."""
    baseline_since: Mapped[datetime | None]
    is_baseline: Mapped[bool] = mapped_column(default=False, index=True)
    """It is the last of its target branch's versions that became one."""
    pinned: Mapped[bool] = mapped_column(default=False, index=True)

    name: Mapped[NameRow] = relationship(lazy="joined", innerjoin=True)
    run: Mapped[RunRow] = relationship(back_populates="version")


class AcceptanceRow(Base):
    __tablename__ = "acceptances"

    version_id: Mapped[int] = mapped_column(ForeignKey("versions.id"), primary_key=True)
    document: Mapped[Json]
    created_at: Mapped[datetime]
    landed_as: Mapped[int | None]
    """The id of the version with which what it approved has landed."""

    version: Mapped[VersionRow] = relationship(lazy="joined", innerjoin=True)
