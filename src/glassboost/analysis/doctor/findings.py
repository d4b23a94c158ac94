"""What the doctor answers with."""

import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, overload

from glassboost.analysis.result import Result, plain

Severity = Literal["error", "warning", "info"]
SEVERITIES: tuple[Severity, ...] = ("error", "warning", "info")


class NoEvidenceError(Exception):
    """The trace lacks what a rule needs. The message says what, as a clause."""


@dataclass(frozen=True)
class Finding(Result):
    """One cause, with the numbers that show it and what to do about it.

    severity : "error" if the model is of no use, "warning" if it needs action, else "info"
    evidence : the numbers behind `message`, as JSON values
    fix : `remedy` for a program to apply, such as `{"params": {"gamma": 0}}`
    """

    code: str
    severity: Severity
    message: str
    evidence: dict[str, Any]
    remedy: str
    fix: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        object.__setattr__(self, "evidence", plain(self.evidence))
        object.__setattr__(self, "fix", plain(self.fix))

    def __str__(self) -> str:
        paragraphs = _wrapped(self.message), _wrapped(f"Remedy: {self.remedy}")
        return "\n".join([f"{self.severity}: {self.code}", *paragraphs])


@dataclass(frozen=True)
class Diagnosis(Result, Sequence[Finding]):
    """A sequence of findings, the gravest first.

    not_checked : for each code whose evidence the trace lacks, the reason
    silenced : for each symptom that was found but is left out, the code of its root cause
    note : how the run ended, if it did not end well
    """

    findings: tuple[Finding, ...]
    not_checked: Mapping[str, str]
    silenced: Mapping[str, str]
    note: str | None = None

    @overload
    def __getitem__(self, index: int) -> Finding: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[Finding]: ...
    def __getitem__(self, index: int | slice) -> Finding | Sequence[Finding]:
        return self.findings[index]

    def __len__(self) -> int:
        return len(self.findings)

    def __str__(self) -> str:
        sections = [self.note] if self.note else []
        sections += [str(finding) for finding in self.findings] or ["No findings."]
        by_reason: dict[str, list[str]] = {}
        for code, reason in self.not_checked.items():
            by_reason.setdefault(reason, []).append(code)
        if by_reason:
            lines = [_wrapped(f"{', '.join(codes)}: {why}.") for why, codes in by_reason.items()]
            sections.append("\n".join(["Not checked:", *lines]))
        return "\n\n".join(sections)


def _wrapped(text: str) -> str:
    lines = textwrap.wrap(text, 98, break_long_words=False, break_on_hyphens=False)
    return textwrap.indent("\n".join(lines), "  ")


def rounded(value: float) -> float:
    """Keep two digits, as one would in a parameter."""
    return float(f"{value:.2g}")


def spelled(settings: Mapping[str, Any]) -> str:
    """Write settings as "eta=0.3, gamma=0 and max_depth=6"."""
    *first, last = (
        f"{name}={value:g}" if isinstance(value, float) else f"{name}={value!r}"
        for name, value in settings.items()
    )
    return f"{', '.join(first)} and {last}" if first else last
