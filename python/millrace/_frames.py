"""The kinds of table that `apply` takes: each gives some columns as Arrow, and takes the new ones back."""

from typing import Any, Protocol

import pyarrow as pa

from millrace._arrow import names_beside, with_columns
from millrace._values import as_text


class Frame(Protocol):
    names: list[str]

    def __len__(self) -> int: ...
    def column(self, index: int) -> Any: ...
    def joined(self, added: Any) -> Any: ...


class ArrowFrame:
    def __init__(self, table: Any) -> None:
        self._table = table
        self.names: list[str] = table.column_names

    def __len__(self) -> int:
        return len(self._table)

    def column(self, index: int) -> Any:
        return self._table.column(index)

    def joined(self, added: Any) -> Any:
        return with_columns(self._table, added)


class PandasFrame:
    def __init__(self, frame: Any) -> None:
        self._frame = frame
        self.names = [str(name) for name in frame.columns]

    def __len__(self) -> int:
        return len(self._frame)

    def column(self, index: int) -> Any:
        series = self._frame.iloc[:, index]
        if series.dtype != object or all(type(value) is str for value in series):
            return pa.array(series, from_pandas=True)
        return pa.array(map(as_text, series), pa.string())  # Its values can be of any mix of types.

    def joined(self, added: Any) -> Any:
        import pandas as pd

        frame = self._frame.copy(deep=False)
        if (names := names_beside(list(frame.columns), added.column_names)) != list(frame.columns):
            frame.columns = names
        nullable = {pa.int64(): pd.Int64Dtype(), pa.bool_(): pd.BooleanDtype()}
        for name, column in zip(added.column_names, added.columns, strict=True):
            is_object = pa.types.is_struct(column.type)  # By way of NumPy its whole numbers would become floats.
            series = (
                pd.Series(column.to_pylist(), dtype=object)
                if is_object
                else column.to_pandas(types_mapper=nullable.get)
            )
            frame[name] = series.array
        return frame


class PolarsFrame:
    def __init__(self, frame: Any) -> None:
        self._frame = frame
        self.names: list[str] = frame.columns

    def __len__(self) -> int:
        return len(self._frame)

    def column(self, index: int) -> Any:
        return self._frame.to_series(index).to_arrow()

    def joined(self, added: Any) -> Any:
        names = dict(zip(self.names, names_beside(self.names, added.column_names), strict=True))
        return self._frame.rename(names).hstack(type(self._frame)(added))


def frame_of(table: Any) -> Frame:
    libraries = {kind.__module__.partition(".")[0] for kind in type(table).__mro__ if kind.__name__ == "DataFrame"}
    if "pandas" in libraries:
        return PandasFrame(table)
    if "polars" in libraries:
        return PolarsFrame(table)
    if isinstance(table, pa.Table):
        return ArrowFrame(table)
    if hasattr(table, "columns") and hasattr(table, "__arrow_c_stream__"):
        return ArrowFrame(pa.table(table))
    kinds = "a pandas or polars DataFrame, a pyarrow Table or a DuckDB relation"
    raise TypeError(f"apply takes {kinds}, not a {type(table).__name__}")
