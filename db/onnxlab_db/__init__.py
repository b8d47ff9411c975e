"""The lab's storage: a database on SQLite or PostgreSQL, and a folder of uploaded files.

- `database`: transactions, and the clock that replicas share.
- `tables`: the tables, as SQLAlchemy classes.
- `migrate`, `migrations`: bring a database to the current schema.
- `store`: the uploaded files.
- `backup`, `rows`: write both to one tar file, and restore them.
"""
