"""Why a job failed: in a worker's own words where it had the chance, and else in Spark's."""

import json
import re
from typing import NamedTuple

from glassboost.cluster.links import LinkError
from glassboost.cluster.peers import UnreachableError
from glassboost.foundation.errors import GlassboostError
from glassboost.spark.scheduling import DYNAMIC_ALLOCATION

_MARK = "glassboost fault "
_MOST_CHARACTERS = 2000


class Fault(NamedTuple):
    """The least of a job's faults is its cause.

    distance : 0 for a worker's own error. From 1 to 3, ever more likely an effect of another fault.
    """

    distance: int
    rank: int
    text: str

    @classmethod
    def of(cls, error: Exception, rank: int) -> "Fault":
        text = str(error)
        if isinstance(error, UnreachableError):
            return cls(1, rank, text)
        if isinstance(error, LinkError):
            return cls(2 if text.startswith("Timed out") else 3, rank, text)
        is_ours = isinstance(error, GlassboostError)
        return cls(0, rank, text if is_ours else f"{type(error).__name__}: {text}")

    @property
    def patience(self) -> float:
        """How many seconds its worker waits for the others to stop. A cause waits the least."""
        return 5.0 + self.distance

    def for_spark(self) -> Exception:
        """Return an error that `explained` can read from within Spark's message."""
        short = self._replace(text=self.text[:_MOST_CHARACTERS])
        return RuntimeError(_MARK + json.dumps(short))

    def for_user(self) -> GlassboostError:
        return GlassboostError(f"Worker {self.rank}: {self.text}")


def explained(error: Exception) -> GlassboostError:
    """Find the cause in the error of a Spark job, among its preambles and stack frames."""
    text = str(error)
    if found := re.search(_MARK + r'(\[\d+, \d+, "(?:[^"\\]|\\.)*"\])', text):
        return Fault(*json.loads(found[1])).for_user()
    if "barrier" in text.lower() and "dynamic resource allocation" in text:
        return GlassboostError(DYNAMIC_ALLOCATION)
    if "requires more slots than the total number of slots" in text:
        return GlassboostError(
            "`num_workers` is more than the tasks that the cluster runs at once. All workers must "
            "run together: lower `num_workers`, which does not change the model."
        )
    _, is_python, rest = text.rpartition("Traceback (most recent call last):")
    # Frames are indented, Python's and the JVM's alike.
    lines = [line for line in rest.splitlines() if line and not line[0].isspace()]
    cause = " ".join(lines).partition("JVM stacktrace:")[0].partition("Driver stacktrace:")[0]
    cause = cause.rpartition("finished unsuccessfully.")[2].strip()[:_MOST_CHARACTERS]
    if is_python and cause.startswith(("ModuleNotFoundError", "ImportError")):
        cause += ". Every executor needs glassboost, and the modules that your callbacks come from."
    return GlassboostError(f"Training on Spark failed: {cause}")
