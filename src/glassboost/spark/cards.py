"""On an executor: which card a task uses."""

import os

from pyspark import TaskContext

from glassboost.foundation.errors import GlassboostError


def assigned_card(context: TaskContext) -> str | None:
    """Return Spark's address of the task's card."""
    cards = context.resources().get("gpu")
    return cards.addresses[0].strip() if cards and cards.addresses else None


def task_device(device: str, address: str | None, place: int) -> str:
    """Give `device` the number of the card at `address`.

    Without an address, a number that the user gave stays. Else tasks take the cards in turn, by
    their `place` among the tasks of their host.
    """
    kind, _, number = device.rpartition(":")
    if not number.isdigit():
        kind = device
    if device == "cpu" or (address is None and kind != device):
        return device
    if address is not None:
        return f"{kind}:{_number_of(address)}"
    from glassboost.grow.gpu.discovery import numbers_alike

    numbers = numbers_alike(device)
    return f"{kind}:{numbers[place % len(numbers)]}" if len(numbers) > 1 else device


def _number_of(address: str) -> int:
    """A driver numbers only the visible cards, while Spark's own script lists all by `nvidia-smi`.

    An address that is not among the visible ones already counts them, as in PySpark's own tools.
    """
    visible = [each.strip() for each in os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")]
    if address in visible:
        return visible.index(address)
    if not address.isdigit():
        raise GlassboostError(
            f"Spark assigned the card {address!r}, which is neither a number nor listed in "
            "CUDA_VISIBLE_DEVICES. Have the discovery script print numbers, or list its names in "
            "that variable on the executors."
        )
    return int(address)
