"""Adds, lists and removes trusts, which say whose CI jobs may exchange their identity tokens."""

from sqlalchemy import select

from onnxlab.errors import InputError, NotFoundError
from onnxlab.report.lab.access import trust_text
from onnxlab.schema.trusts import PUBLIC_ISSUERS, NewTrust, Trust, TrustList, TrustTerms
from onnxlab_api.access import audit, projects, tokens
from onnxlab_api.access.permissions import Caller, needs_tokens
from onnxlab_api.context import Lab
from onnxlab_db.database import now
from onnxlab_db.tables import TokenRow, TrustRow


def info(row: TrustRow) -> Trust:
    columns = {key: getattr(row, key) for key in ("id", "issuer", "created_at", "last_used_at")}
    return Trust.model_validate(row.terms | columns | {"project": row.project.name})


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
        for other in others:
            if other.project is project and other.terms == terms:
                return info(other)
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
