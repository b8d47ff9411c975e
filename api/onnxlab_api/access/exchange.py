"""Gives a CI job a short-lived token for its identity token, if an admin trusts its repository."""

import logging
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from fnmatch import fnmatchcase
from typing import Any

from sqlalchemy import select

from onnxlab.errors import InputError, listing
from onnxlab.schema.sign_in import RISING_ROLES, web_address
from onnxlab.schema.tokens import DEFAULT_PROJECT
from onnxlab.schema.trusts import ExchangedToken, Platform, TokenExchange, Trust
from onnxlab.schema.wording import printable
from onnxlab_api.access import tokens, trusts
from onnxlab_api.access.ci_jobs import CiJob, claim_text, read_job
from onnxlab_api.access.issuers import BadIdentityError, same_address, unverified_claims
from onnxlab_api.access.permissions import ForbiddenError, digest
from onnxlab_api.context import Lab
from onnxlab_db.database import now
from onnxlab_db.tables import TokenRow, TrustRow

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Match:
    """A trust, and a job as that trust's platform describes it."""

    trust: Trust
    job: CiJob

    def trusts_branch(self, branch: str | None) -> bool:
        return any(branch and fnmatchcase(branch, each) for each in self.trust.branches)

    @property
    def advances(self) -> bool:
        return self.trusts_branch(self.job.branch)

    @property
    def note(self) -> str:
        """Say why a job cannot move baselines, where someone may have expected that it can."""
        if self.advances or self.job.is_pull_request or not self.trust.branches:
            return ""
        return (
            f"This job ({self.job.event} of {self.job.ref}) cannot move baselines. The lab allows "
            f"that only for pushes, schedules and manual runs of {listing(self.trust.branches)}."
        )


def _untrusted(message: str, hint: str) -> ForbiddenError:
    return ForbiddenError("job_not_trusted", message, hint)


def _trusts_of_issuer(lab: Lab, claimed: object) -> list[Trust]:
    with lab.database.read() as session:
        rows = session.scalars(select(TrustRow).order_by(TrustRow.created_at))
        return [trusts.info(row) for row in rows if same_address(claimed, row.issuer)]


def _refusal(lab: Lab, match: _Match, claims: Mapping[str, Any]) -> ForbiddenError | None:
    """Return what keeps a job of the trust's own repository out, if anything does."""
    trust = match.trust
    audience = trust.audience or (web_address(lab.public_url) if lab.public_url else "")
    # A token for several audiences could come from any of the others.
    (made_for, *others) = claims["aud"] if isinstance(claims["aud"], list) else [claims["aud"]]
    if others or not same_address(made_for, audience):
        message = f"The identity token is for {claims['aud']}, and must be for {audience} alone."
        hint = (
            "Use that address as ONNXLAB_URL and, on GitLab, as the token's aud. If the job needs "
            "another, an admin can set ONNXLAB_PUBLIC_URL, or give the trust that audience."
        )
        return ForbiddenError("wrong_audience", message, hint)
    if trusts.owner(match.job.repository) != trusts.owner(trust.repository):
        message = f"{match.job.repository} had another owner when the lab came to trust it."
        return _untrusted(message, "If the move was meant, an admin must add its trust again.")
    if unlike := [
        name for name, value in trust.claims.items() if claim_text(claims, name) != value
    ]:
        has = listing(f"{name}={claim_text(claims, name)!r}" for name in unlike)
        message = (
            f"The lab trusts only some jobs of {match.job.repository}, and not one with {has}."
        )
        return _untrusted(message, "`onnxlab trust list` shows an admin the claims that it needs.")
    return None


def _unknown_repository(claims: Mapping[str, Any]) -> ForbiddenError:
    """Tell a job what an admin needs to trust it. Nothing rests on the claims being true."""
    platform: Platform = "gitlab" if "project_path" in claims else "github"
    job = read_job(platform, claims)
    if not job.repository_id:
        message = "The job does not belong to one repository, as when it is a fork's merge request."
        return _untrusted(message, "Give such a job a token that was made with --no-advance.")
    said = job.repository, job.repository_id, claim_text(claims, "iss")
    name, number, issuer = (shlex.quote(printable(each[:255])) for each in said)
    command = f"onnxlab trust add {platform} {name} --repository-id {number} --issuer {issuer}"
    message = f"The lab does not trust the repository {name}, number {number}."
    return _untrusted(message, f"Set ONNXLAB_TOKEN, or have an admin run `{command}`.")


def _best_match(
    lab: Lab, of_issuer: Sequence[Trust], claims: Mapping[str, Any], project: str
) -> _Match:
    """Return the trust that gives a job the most, or say why none gives it anything."""
    read = [_Match(trust, read_job(trust.platform, claims)) for trust in of_issuer]
    own = [each for each in read if each.job.repository_id == each.trust.repository_id]
    if not own:
        raise _unknown_repository(claims)
    # Only the job chooses where its models go, since any project's admin can trust any repository.
    if not (chosen := [each for each in own if each.trust.project == project]):
        trusting = listing(sorted({each.trust.project for each in own}))
        message = f"{own[0].job.repository} is trusted by {trusting}, and not by {project}."
        hint = "Set ONNXLAB_PROJECT, or the action's `project`, to your own team's project."
        raise InputError("choose_project", message, hint)
    refusals = [_refusal(lab, each, claims) for each in chosen]
    fitting = [each for each, refusal in zip(chosen, refusals, strict=True) if not refusal]
    if not fitting:
        raise next(filter(None, refusals))
    return max(fitting, key=lambda each: (RISING_ROLES.index(each.trust.role), each.advances))


def _verified_match(lab: Lab, asked: TokenExchange, address: str) -> _Match:
    try:
        claims = unverified_claims(asked.id_token)
        if not (of_issuer := _trusts_of_issuer(lab, claims.get("iss"))):
            raise _unknown_repository(claims)
        claims = lab.issuers.verify(of_issuer[0].issuer, asked.id_token).claims
    except BadIdentityError:
        lab.rates.count_bad_token(address)
        raise
    return _best_match(lab, of_issuer, claims, asked.project or DEFAULT_PROJECT)


def exchange(lab: Lab, asked: TokenExchange, address: str) -> ExchangedToken:
    """Make a token for a job that called from `address`.

    An identity token can be exchanged again until it expires, since GitLab gives a job only one for
    all its commands.
    """
    lab.rates.count_guest(address)
    match = _verified_match(lab, asked, address)
    lab.rates.count_request(match.trust.id)
    secret = tokens.new_secret(lab)
    with lab.database.write() as session:
        if (trust := session.get(TrustRow, match.trust.id)) is None:
            raise _untrusted("The repository's trust has just been removed.", "Ask an admin.")
        trust.last_used_at = at = now(session)
        row = TokenRow(
            project=trust.project,
            name=printable(str(match.job))[:200],
            role=match.trust.role,
            advances=match.advances,
            in_merge_queue=match.trusts_branch(match.job.queued_for),
            digest=digest(secret),
            trust_id=trust.id,
            created_at=at,
            expires_at=at + timedelta(seconds=match.trust.expires),
        )
        session.add(row)
        session.flush()
        given = ExchangedToken(**dict(tokens.info(session, row)), token=secret, note=match.note)
    fields = {"event": "token_exchanged", "token": row.id, "trust": trust.id, "job": row.name}
    log.info("Gave a CI job a token", extra={"fields": fields})
    return given
