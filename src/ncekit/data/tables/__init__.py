"""The one reader of tables, as people save them."""

from ncekit.data.tables.header import Known
from ncekit.data.tables.reading import SUFFIXES, WORKBOOKS, read_quietly, read_table
from ncekit.data.tables.table import Table

__all__ = ["SUFFIXES", "WORKBOOKS", "Known", "Table", "read_quietly", "read_table"]
