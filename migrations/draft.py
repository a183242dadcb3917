"""Drafts the next migration from the declared tables: python migrations/draft.py "Add the labels table"."""

import sys
import tempfile
from pathlib import Path

from alembic import command

from rules_engine.store.database import Database
from rules_engine.store.schema import alembic_config

if __name__ == "__main__":
    number = len(list(Path(__file__).with_name("versions").glob("*.py"))) + 1
    with tempfile.TemporaryDirectory() as folder:
        database = Database(f"{folder}/draft.db")
        with database.transaction() as tx:
            command.revision(alembic_config(tx), sys.argv[1], autogenerate=True, rev_id=f"{number:04}")
        database.close()
