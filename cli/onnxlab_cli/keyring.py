"""Manages tokens through the API at ONNXLAB_URL or, beside the server, on the database itself."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

from onnxlab.connection import Connection
from onnxlab.tokens import IssuedToken, NewToken, ProjectList, TokenInfo, TokenList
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


class _Direct:
    def __init__(self, settings: Settings) -> None:
        from onnxlab_api.lab import access, tokens
        from onnxlab_cli.parts import attach_lab

        self._rules, self.lab = tokens, attach_lab(settings)
        self._caller = access.operator(self.lab)

    def create(self, new: NewToken) -> IssuedToken:
        return self._rules.create(self.lab, self._caller, new)

    def tokens(self) -> TokenList:
        return self._rules.list_tokens(self.lab, self._caller)

    def revoke(self, token_id: str) -> TokenInfo:
        return self._rules.revoke(self.lab, self._caller, token_id)

    def projects(self) -> ProjectList:
        return self._rules.list_projects(self.lab, self._caller)


@contextmanager
def keyring() -> Iterator[_Remote | _Direct]:
    settings = load_settings()
    if settings.url:
        yield _Remote(settings)
    else:
        direct = _Direct(settings)
        with closing(direct.lab):
            yield direct
