"""What `run` returns, and `glassboost run` prints."""

import textwrap
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from glassboost.analysis.doctor.findings import Diagnosis, Finding
from glassboost.analysis.result import Result


@dataclass(frozen=True)
class TracedModel(Result):
    """title : what trained it and where, such as "XGBClassifier at train.py:12"

    report, diagnosis : None if they could not be made
    notes : the replay's warnings, and why anything is lacking
    """

    title: str
    trace: Path
    report: Path | None
    diagnosis: Diagnosis | None
    notes: tuple[str, ...]

    def __str__(self) -> str:
        lines = [_wrapped(f"note: {note}") for note in self.notes]
        if self.diagnosis is not None:
            note = self.diagnosis.note and _wrapped(self.diagnosis.note)
            lines += filter(
                None, str(replace(self.diagnosis, not_checked={}, note=note)).split("\n")
            )
        lines.append(f"Report: {self.report}" if self.report else f"Trace: {self.trace}")
        return f"{self.trace.name}: {self.title}\n" + textwrap.indent("\n".join(lines), "  ")

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> "TracedModel":
        report, diagnosis = stored["report"], stored["diagnosis"]
        if diagnosis is not None:
            findings = tuple(Finding(**finding) for finding in diagnosis["findings"])
            diagnosis = Diagnosis(**diagnosis | {"findings": findings})
        notes = tuple(stored["notes"])
        return cls(
            stored["title"], Path(stored["trace"]), report and Path(report), diagnosis, notes
        )


@dataclass(frozen=True)
class ScriptRun(Result):
    """notes : which fits were left out, and why

    exit_status : the script's, as `subprocess` gives it
    """

    models: tuple[TracedModel, ...]
    notes: tuple[str, ...]
    exit_status: int | None = None

    def __str__(self) -> str:
        notes = [_wrapped(f"glassboost: {note}") for note in self.notes]
        return "\n".join([*notes, *map(str, self.models)])


def _wrapped(text: str) -> str:
    return textwrap.fill(
        text, 98, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False
    )
