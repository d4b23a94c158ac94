"""How a model's training data differed from the data that it was replayed with."""

from typing import NamedTuple


class Slip(NamedTuple):
    """A difference that explains why the data does not give a model's stored numbers.

    Private traces store it too, so its texts hold no value of the data but a conventional marker.

    kind : "missing", "weights", "columns", "rows" or "labels"
    trained : what follows "The model was trained", such as "without weights"
    remedy : a sentence that says how to replay the model
    doubt : "" if the corrected data gives the stored numbers. Otherwise the slip is a guess, and
        this sentence gives the evidence for it.
    """

    kind: str
    trained: str
    remedy: str
    doubt: str = ""

    @property
    def is_guess(self) -> bool:
        return bool(self.doubt)

    def about(self, model: str) -> str:
        """Return the conclusion and its evidence. `model` is the subject, such as "A"."""
        if self.is_guess:
            return f"{model} was likely trained {self.trained}. {self.doubt}"
        return f"{model} was trained {self.trained}: that gives the numbers that it stores."

    def __str__(self) -> str:
        return f"{self.about('The model')} {self.remedy}"
