"""Adds, lists and removes trusts, which say whose CI jobs may exchange their identity tokens."""

from fnmatch import fnmatchcase

from sqlalchemy import select

from onnxlab.errors import ConflictError, InputError, NotFoundError
from onnxlab.report.lab.access import trust_text
from onnxlab.schema.sign_in import RISING_ROLES
from onnxlab.schema.trusts import PUBLIC_ISSUERS, NewTrust, Trust, TrustList, TrustTerms
from onnxlab_api.access import audit, projects, tokens
from onnxlab_api.access.permissions import Caller, needs_tokens
from onnxlab_api.context import Lab
from onnxlab_db.database import now
from onnxlab_db.tables import TokenRow, TrustRow


def info(row: TrustRow) -> Trust:
    columns = {key: getattr(row, key) for key in ("id", "issuer", "created_at", "last_used_at")}
    return Trust.model_validate(row.terms | columns | {"project": row.project.name})


def owner(repository: str) -> str:
    return repository.rpartition("/")[0].lower()


def _covers(old: TrustTerms, new: TrustTerms) -> bool:
    """Return whether one trust of a repository gives its jobs all that another would."""
    return (
        (old.platform, old.audience) == (new.platform, new.audience)
        and owner(old.repository) == owner(new.repository)
        and old.claims.items() <= new.claims.items()
        and RISING_ROLES.index(old.role) >= RISING_ROLES.index(new.role)
        and all(any(fnmatchcase(branch, each) for each in old.branches) for branch in new.branches)
    )


def _require_effect(earlier: list[Trust], new: TrustTerms) -> None:
    """Refuse a trust that changes nothing, since whoever adds it means to narrow an earlier one."""
    if old := next((each for each in earlier if _covers(each, new)), None):
        message = (
            f"This would narrow nothing, since a job gets the most that any trust gives it, and "
            f"by the trust {old.id}, {trust_text(old)}."
        )
        hint = f"To replace that one, first run `onnxlab trust remove {old.id}`."
        raise ConflictError("trust_covered", message, hint)


def create(lab: Lab, caller: Caller, new: NewTrust) -> Trust:
    """Trust a repository's jobs. Only a lab admin can have the lab fetch from a new issuer."""
    issuer = new.issuer or PUBLIC_ISSUERS[new.platform]
    terms = new.model_dump(mode="json", include=set(TrustTerms.model_fields))
    terms |= {} if new.advances and new.role == "submitter" else {"branches": []}
    with lab.database.write() as session:
        if not needs_tokens(lab, session):
            message = "This lab has no tokens, and the first job's would lock everyone else out."
            hint = "First run `onnxlab token create --role admin`."
            raise InputError("no_admin_token", message, hint)
        project = projects.find(session, caller, new.project or caller.project)
        others = session.scalars(select(TrustRow).filter_by(issuer=issuer)).all()
        if not others and issuer not in PUBLIC_ISSUERS.values():
            caller.require_lab_admin("add the first trust of an issuer")
        own = [
            each
            for each in others
            if each.project is project and each.terms["repository_id"] == new.repository_id
        ]
        if same := next((each for each in own if each.terms == terms), None):
            return info(same)
        _require_effect([info(each) for each in own], TrustTerms.model_validate(terms))
        row = TrustRow(project=project, issuer=issuer, terms=terms, created_at=now(session))
        session.add(row)
        session.flush()
        audit.record(session, caller, "trust_added", row.id, trust_text(info(row)), project)
        return info(row)


def list_trusts(lab: Lab, caller: Caller) -> TrustList:
    with lab.database.read() as session:
        rows = session.scalars(select(TrustRow).order_by(TrustRow.created_at))
        return TrustList(trusts=[info(row) for row in rows if caller.manages(row.project_id)])


def remove(lab: Lab, caller: Caller, trust_id: str) -> Trust:
    """Remove a trust, and revoke the tokens that jobs got by it."""
    with lab.database.write() as session:
        row = session.get(TrustRow, trust_id)
        if row is None or not caller.manages(row.project_id):
            hint = "`onnxlab trust list` has the ids."
            raise NotFoundError("unknown_trust", "No trust has this id.", hint)
        for token in session.scalars(select(TokenRow).filter_by(trust_id=row.id)).all():
            tokens.end(session, token)
        removed = info(row)
        audit.record(session, caller, "trust_removed", row.id, trust_text(removed), row.project)
        session.delete(row)
        return removed
