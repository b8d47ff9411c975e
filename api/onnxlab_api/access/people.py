"""Turns a person whom the provider has vouched for into a session.

A person has one token for each project in which their groups have a role. Nobody knows its secret:
only sessions stand for it, so revoking it signs all their browsers out of that project.
"""

import secrets
from collections.abc import Sequence

from sqlalchemy import select
from sqlalchemy.orm import Session

from onnxlab.errors import NotFoundError, choices_hint, listing
from onnxlab.schema.sign_in import RISING_ROLES
from onnxlab.schema.tokens import Role
from onnxlab_api.access import audit, projects, tokens
from onnxlab_api.access.identity_provider import IdentityProvider, Person
from onnxlab_api.access.permissions import (
    Caller,
    ForbiddenError,
    add_session,
    digest,
    holder_of,
    is_in_force,
)
from onnxlab_api.context import Lab
from onnxlab_db.database import now
from onnxlab_db.tables import SessionRow, TokenRow


def _roles_of(provider: IdentityProvider, person: Person) -> dict[str, Role]:
    """Return the person's highest role in each of their projects, in the order of the setting."""
    roles: dict[str, Role] = {}
    for each in provider.group_roles:
        if each.group in (person.groups or ()):
            both = each.role, roles.get(each.project, each.role)
            roles[each.project] = max(both, key=RISING_ROLES.index)
    return roles


def _no_role(provider: IdentityProvider, person: Person) -> ForbiddenError:
    if person.groups is None:
        message = (
            f"The provider sent no claim {provider.groups_claim!r} with {person.name}'s groups."
        )
        hint = (
            "Ask to be put in a group that has a role in this lab. If you are in one, the lab's "
            "operator should check ONNXLAB_OIDC_GROUPS_CLAIM and ONNXLAB_OIDC_SCOPES."
        )
    else:
        message = f"{person.name} is in no group that has a role in this lab."
        hint = (
            "Ask to be put in one, or ask the lab's operator to add one of yours to "
            f"ONNXLAB_OIDC_GROUPS. Yours are: {listing(person.groups)}."
        )
    return ForbiddenError("no_mapped_group", message, hint)


def _tokens_of(session: Session, person_id: str | None) -> Sequence[TokenRow]:
    query = select(TokenRow).where(TokenRow.person.is_not(None)).filter_by(person=person_id)
    return [row for row in session.scalars(query) if is_in_force(session, row)]


def _renewed_token(
    session: Session, provider: IdentityProvider, person: Person, project: str, role: Role
) -> TokenRow:
    held = (row for row in _tokens_of(session, person.id) if row.project.name == project)
    row = next(held, None) or TokenRow(
        project=projects.lookup(session, project) or projects.add(session, None, project),
        role=role,
        digest=digest(secrets.token_hex()),
        person=person.id,
        created_at=now(session),
    )
    row.name, row.expires_at = person.name, now(session) + provider.session_lasts
    session.add(row)
    session.flush()
    audit.record(session, holder_of(row), "signed_in", row.id, f"As {role}; {person.id}")
    return row


def sign_in(lab: Lab, provider: IdentityProvider, person: Person) -> str:
    """Begin a session in the person's first project, and return the secret for its cookie.

    Any role that their groups no longer give them ends, in all their browsers.
    """
    roles = _roles_of(provider, person)
    with lab.database.write() as session:
        for row in _tokens_of(session, person.id):
            if roles.get(row.project.name) != row.role:
                detail = f"{row.name} is no longer {row.role}"
                audit.record(session, None, "token_revoked", row.id, detail, row.project)
                tokens.end(session, row)
        held = [_renewed_token(session, provider, person, *each) for each in roles.items()]
        if held:
            return add_session(session, held[0].id, now(session) + provider.session_lasts)
    raise _no_role(provider, person)


def roles_by_project(lab: Lab, caller: Caller) -> dict[str, Role]:
    """Return the projects of a person who is signed in. Any other caller has none to choose."""
    with lab.database.read() as session:
        return dict(sorted((r.project.name, r.role) for r in _tokens_of(session, caller.person)))


def switch_project(lab: Lab, caller: Caller, secret: str, project: str) -> str:
    """Replace a person's session with one in another project, and return its secret.

    It ends when the old one would have. As the secret is new, a page of the old project that is
    still open cannot change anything in the new one.
    """
    with lab.database.write() as session:
        held = {row.project.name: row for row in _tokens_of(session, caller.person)}
        old = session.get(SessionRow, digest(secret))
        if old is None or project not in held:
            hint = choices_hint(project, held or [caller.project], "projects of this session")
            raise NotFoundError("unknown_project", f"You cannot switch to {project!r}.", hint)
        session.delete(old)
        return add_session(session, held[project].id, old.expires_at)
