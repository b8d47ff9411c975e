"""What the Action asks of GitHub: one comment kept up to date, and what a push has merged."""

import os
from collections.abc import Iterator
from typing import Any

import httpx


def _client(token: str) -> httpx.Client:
    headers = {"Authorization": f"Bearer {token}", "Accept": "application/vnd.github+json"}
    return httpx.Client(base_url=os.environ["GITHUB_API_URL"], headers=headers, timeout=30)


def merged_pull_requests(token: str, commit: str) -> list[int]:
    """Return the numbers of the pull requests that brought a commit to its branch.

    Only GitHub knows them after "Rebase and merge", which leaves no trace in git.
    """
    with _client(token) as github:
        path = f"/repos/{os.environ['GITHUB_REPOSITORY']}/commits/{commit}/pulls"
        pulls = github.get(path).raise_for_status().json()
    return [each["number"] for each in pulls if each["merged_at"]]


def _comments(github: httpx.Client, path: str) -> Iterator[dict[str, Any]]:
    url: str | None = f"{path}?per_page=100"
    while url:
        page = github.get(url).raise_for_status()
        yield from page.json()
        url = page.links.get("next", {}).get("url")


def _own_comments(github: httpx.Client, path: str) -> Iterator[dict[str, Any]]:
    """Yield the comments that this token's owner wrote.

    Anyone can post the marker, and could later rewrite a report that was put in their comment.
    GitHub does not tell a workflow's or an app's token who it is, but those post as bots.
    """
    me = github.get("/user")
    key, mine = ("login", me.json()["login"]) if me.is_success else ("type", "Bot")
    return (each for each in _comments(github, path) if (each["user"] or {}).get(key) == mine)


def keep_comment(token: str, number: int, first_line: str, body: str, *, create: bool) -> None:
    """Update the pull request's comment that starts with `first_line`, or post one."""
    issues = f"/repos/{os.environ['GITHUB_REPOSITORY']}/issues"
    with _client(token) as github:
        path = f"{issues}/{number}/comments"
        for comment in _own_comments(github, path):
            if comment["body"].startswith(first_line.strip()):
                edited = github.patch(f"{issues}/comments/{comment['id']}", json={"body": body})
                edited.raise_for_status()
                return
        if create:
            github.post(path, json={"body": body}).raise_for_status()
