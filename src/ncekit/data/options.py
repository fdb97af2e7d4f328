"""How tables and text files are read, where their content doesn't show it."""

from dataclasses import dataclass, fields, replace
from typing import Annotated, Literal, Self

from ncekit.settings import Between, check_fields

DateOrder = Literal["day-first", "month-first", "year-first"]
HeaderRow = Annotated[int | None, Between(0)]


@dataclass(frozen=True)
class TableOptions:
    """How to read a table or a text file, for a call that has no model's settings."""

    encoding: str | None = None
    """The input's text encoding. Default: utf-8, or the fit's for series and densities."""
    date_order: DateOrder | None = None
    """How to read dates such as 03/04/24. Default: what the dates show."""
    header_row: HeaderRow = None
    """The row that names a table's columns, from 1, or 0 for none. Default: found."""
    sheet: str | None = None
    """The sheet of a workbook, by name. Default: the first that holds a table."""

    def __post_init__(self) -> None:
        check_fields(self, type(self))

    @classmethod
    def of(cls, settings: object) -> Self:
        """Collect the options from a model's settings, which may have only some of them."""
        return cls(**{field.name: getattr(settings, field.name, None) for field in fields(cls)})

    def about_columns(self) -> list[str]:
        """Name the options that a subclass adds, where they are set."""
        usual = vars(DEFAULT_OPTIONS)
        return [name for name, x in vars(self).items() if x is not None and name not in usual]

    def for_named(self) -> Self:
        """Return the options for the logs that a labels table names: all but its row and sheet."""
        return replace(self, header_row=None, sheet=None)


DEFAULT_OPTIONS = TableOptions()


@dataclass(kw_only=True, eq=False, repr=False)
class TableSettings:
    """The same options, among the settings of a model that reads tables or text."""

    encoding: str = "utf-8"
    """The input's text encoding."""
    header_row: HeaderRow = None
    """The row that names a table's columns, from 1, or 0 for none. Default: found."""
    sheet: str | None = None
    """The sheet of a workbook, by name. Default: the first that holds a table."""
