"""Alembic's entry point. `onnxlab_db.migrate` hands it an open transaction."""

from alembic import context

from onnxlab_db.tables import Base, UtcTime

context.configure(
    connection=context.config.attributes["connection"],
    target_metadata=Base.metadata,
    render_as_batch=True,
    # A migration must not import the tables, which go on changing after it is written.
    render_item=lambda _kind, item, _context: isinstance(item, UtcTime) and "sa.DateTime()",
)
context.run_migrations()
