"""Access control: who is calling, and what they may do.

- `routes`: tokens, trusts, projects, browser sessions and the audit log over HTTP.
- `permissions`: finds the `Caller` behind a token or a cookie, and checks its role.
- `tokens`: makes, rotates, expires and revokes tokens.
- `identity_provider`, `people`: sign-in by OpenID Connect, and the tokens that people get by it.
- `trusts`, `exchange`, `ci_jobs`: which CI jobs get tokens for their identity tokens, and how.
- `issuers`: fetches OpenID Connect issuers' keys, and verifies what they have signed.
- `projects`: makes, prunes and removes projects.
- `audit`: the log of who changed what.
- `rates`: rate limits and tokens' last uses, both kept in memory.
- `keys`: the folder of secret keys.
- `authority`, `certificates`: the lab's own CA, and the TLS certificates that it signs.
"""
