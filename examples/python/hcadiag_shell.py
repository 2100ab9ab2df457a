"""A client of `hcadiag shell --jsonl`. It needs only the standard library."""

import json
import os
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass
from types import TracebackType
from typing import Any, Self

CLOSE_TIMEOUT_S = 120


class ShellError(Exception):
    """A mistake in a line, or a failure of the card or the host. A refusal is neither."""


@dataclass(frozen=True)
class Answer:
    """What a line gave. Fields are numbers up to 64 bits, and hex strings beyond."""

    ok: bool
    status: int | None
    syndrome: int | None
    fields: Mapping[str, int | str]

    def number(self, name: str) -> int:
        """The field of this name, which has at most 64 bits."""
        value = self.fields.get(name)
        if not isinstance(value, int):
            raise ShellError(f"there is no number {name} in {self}")
        return value


class Shell:
    """An open card. Leaving a `with` block tears it down, and raises if it has failed."""

    def __init__(self, device: str, *options: str) -> None:
        binary = os.environ.get("HCADIAG", "hcadiag")
        self._process = subprocess.Popen(
            [binary, "shell", "--jsonl", *options, "--", device],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            encoding="utf-8",
        )

    def run(self, statement: str, **fields: int) -> Answer:
        """Sends one statement, and waits for its answer."""
        line = " ".join([statement, *(f"{name}={value:#x}" for name, value in fields.items())])
        if "\n" in line:
            raise ShellError(f"a statement is one line: {line!r}")
        assert self._process.stdin and self._process.stdout
        try:
            print(line, file=self._process.stdin, flush=True)
        except BrokenPipeError:
            pass  # What it wrote before it ended says why.
        answer = json.loads(self._process.stdout.readline() or "{}")
        if "line" not in answer:
            raise ShellError(f"the shell has ended: {_summary(answer)}")
        if "error" in answer:
            raise ShellError(f"{line}: {answer['error']}")
        return Answer(
            answer["ok"], answer.get("status"), answer.get("syndrome"), answer.get("fields", {})
        )

    def close(self) -> dict[str, Any]:
        """Tears the card down, and gives the document that `--json` would."""
        output, _ = self._process.communicate(timeout=CLOSE_TIMEOUT_S)
        report: dict[str, Any] = json.loads(output or "{}")
        return report

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        report = self.close()
        if error is None and self._process.returncode != 0:
            raise ShellError(_summary(report))


def _summary(report: Mapping[str, Any]) -> str:
    findings = [f"{it['code']}: {it['summary']}" for it in report.get("findings", [])]
    return "; ".join(findings) or "see its standard error"
