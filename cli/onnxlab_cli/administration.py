"""Manages tokens, trusts and projects, and reads the audit log: through the API at ONNXLAB_URL or,
beside the server, on the database itself."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

from onnxlab.client.connection import Connection
from onnxlab.schema.audit import AuditPage, AuditQuery
from onnxlab.schema.tokens import (
    IssuedToken,
    NewProject,
    NewToken,
    ProjectInfo,
    ProjectList,
    Pruned,
    Pruning,
    RemovedProject,
    RotatedToken,
    Rotation,
    TokenInfo,
    TokenList,
)
from onnxlab.schema.trusts import NewTrust, Trust, TrustList
from onnxlab_cli.settings import Settings, load_settings


class _Remote:
    def __init__(self, settings: Settings) -> None:
        self._lab = Connection(str(settings.url), settings.token, settings.ca_file)

    def create(self, new: NewToken) -> IssuedToken:
        return self._lab.ask(IssuedToken, "POST", "/tokens", new)

    def tokens(self) -> TokenList:
        return self._lab.ask(TokenList, "GET", "/tokens")

    def revoke(self, token_id: str) -> TokenInfo:
        return self._lab.ask(TokenInfo, "DELETE", f"/tokens/{token_id}")

    def projects(self) -> ProjectList:
        return self._lab.ask(ProjectList, "GET", "/projects")

    def rotate(self, token_id: str, rotation: Rotation) -> RotatedToken:
        return self._lab.ask(RotatedToken, "POST", f"/tokens/{token_id}/rotate", rotation)

    def create_project(self, name: str) -> ProjectInfo:
        return self._lab.ask(ProjectInfo, "POST", "/projects", NewProject(name=name))

    def remove_project(self, name: str) -> RemovedProject:
        return self._lab.ask(RemovedProject, "DELETE", f"/projects/{name}")

    def prune(self, name: str, pruning: Pruning) -> Pruned:
        return self._lab.ask(Pruned, "POST", f"/projects/{name}/prune", pruning)

    def audit(self, asked: AuditQuery) -> AuditPage:
        return self._lab.ask(AuditPage, "GET", "/audit", params=asked.model_dump(exclude_none=True))

    def add_trust(self, new: NewTrust) -> Trust:
        return self._lab.ask(Trust, "POST", "/trusts", new)

    def trusts(self) -> TrustList:
        return self._lab.ask(TrustList, "GET", "/trusts")

    def remove_trust(self, trust_id: str) -> Trust:
        return self._lab.ask(Trust, "DELETE", f"/trusts/{trust_id}")


class _Direct:
    def __init__(self, settings: Settings) -> None:
        from onnxlab_api.access import audit, permissions, projects, tokens, trusts
        from onnxlab_cli.server.lab_parts import attach_lab

        self._tokens, self._projects, self._audit = tokens, projects, audit
        self._trusts = trusts
        self.lab = attach_lab(settings)
        self._caller = permissions.operator(self.lab)

    def create(self, new: NewToken) -> IssuedToken:
        return self._tokens.create(self.lab, self._caller, new)

    def tokens(self) -> TokenList:
        return self._tokens.list_tokens(self.lab, self._caller)

    def revoke(self, token_id: str) -> TokenInfo:
        return self._tokens.revoke(self.lab, self._caller, token_id)

    def projects(self) -> ProjectList:
        return self._projects.list_projects(self.lab, self._caller)

    def rotate(self, token_id: str, rotation: Rotation) -> RotatedToken:
        return self._tokens.rotate(self.lab, self._caller, token_id, rotation)

    def create_project(self, name: str) -> ProjectInfo:
        return self._projects.create(self.lab, self._caller, name)

    def remove_project(self, name: str) -> RemovedProject:
        return self._projects.remove(self.lab, self._caller, name)

    def prune(self, name: str, pruning: Pruning) -> Pruned:
        return self._projects.prune(self.lab, self._caller, name, pruning)

    def audit(self, asked: AuditQuery) -> AuditPage:
        return self._audit.list_entries(self.lab, self._caller, asked)

    def add_trust(self, new: NewTrust) -> Trust:
        return self._trusts.create(self.lab, self._caller, new)

    def trusts(self) -> TrustList:
        return self._trusts.list_trusts(self.lab, self._caller)

    def remove_trust(self, trust_id: str) -> Trust:
        return self._trusts.remove(self.lab, self._caller, trust_id)


@contextmanager
def administration() -> Iterator[_Remote | _Direct]:
    settings = load_settings()
    if settings.url:
        yield _Remote(settings)
    else:
        direct = _Direct(settings)
        with closing(direct.lab):
            yield direct
