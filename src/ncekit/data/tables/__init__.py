"""The one reader of tables, as people save them."""

from ncekit.data.tables.reading import SUFFIXES, read_table
from ncekit.data.tables.table import Table

__all__ = ["SUFFIXES", "Table", "read_table"]
