"""Alembic's entry point. `rules_engine.store.schema.migrate` gives it a connection in a transaction."""

from alembic import context

from rules_engine.store.schema import declared

context.configure(
    connection=context.config.attributes["connection"],
    target_metadata=declared(),
    render_as_batch=True,
    transactional_ddl=True,
)
with context.begin_transaction():
    context.run_migrations()
