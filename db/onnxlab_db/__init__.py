"""The lab's storage: tables, migrations and the store of uploaded files."""
