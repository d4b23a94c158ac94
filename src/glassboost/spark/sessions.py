"""What differs between Spark's releases, and between a classic session and Spark Connect."""

import re

import pyspark
from pyspark.errors import AnalysisException
from pyspark.sql import SparkSession

RELEASE = tuple(map(int, re.findall(r"\d+", pyspark.__version__)[:3]))


def is_connect(session: SparkSession) -> bool:
    """A client of Spark Connect has no SparkContext, no RDDs and no JVM."""
    return type(session).__module__.startswith("pyspark.sql.connect.")


def setting(session: SparkSession, name: str) -> str | None:
    """Return a setting of the application. A Connect server may refuse to tell."""
    try:
        return session.conf.get(name, None)
    except AnalysisException:
        return None
