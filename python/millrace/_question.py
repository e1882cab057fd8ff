"""What a table job asks of each row, prepared once in an engine."""

from collections.abc import Mapping, Sequence
from typing import Any

from millrace._engine import Engine, Message, refusal, to_json
from millrace._sampling import json_schema_of
from millrace._values import as_text


def question_message(*, labels: Sequence[str] | None = None, schema: object = None, **fields: Any) -> Message:
    if isinstance(labels, str):
        raise TypeError("labels is a list of strings, not one string")
    if isinstance(fields.get("stop"), str):
        fields["stop"] = [fields["stop"]]
    fields["labels"] = None if labels is None else list(labels)
    fields["schema"] = None if schema is None else to_json(json_schema_of(schema))
    return {name: value for name, value in fields.items() if value is not None and value is not False}


class Question:
    def __init__(self, engine: Engine, question: Message, **settings: Any) -> None:
        self._engine = engine
        self._id, placeholders = engine.ask({"op": "open", "question": question, **settings})
        self.placeholders: list[str] = placeholders

    def close(self) -> None:
        self._engine.cancel(self._id)

    def of_values(self, values: Sequence[str], number: int) -> Message:
        """`number` picks the row's random draws."""
        return {"op": "row", "question": self._id, "values": values, "number": number}

    def of_row(self, row: str | Mapping[str, Any], number: int) -> Message:
        if isinstance(row, str):
            if len(set(self.placeholders)) != 1:
                raise ValueError("an input that is a string needs a prompt with one placeholder, such as {text}")
            return self.of_values([row] * len(self.placeholders), number)
        if not isinstance(row, Mapping):
            return refusal(f"an input is a string or a dict, not {type(row).__name__}")
        if missing := [name for name in self.placeholders if name not in row]:
            return refusal(f"the row has no value for {missing[0]!r}")
        return self.of_values([as_text(row[name]) for name in self.placeholders], number)
