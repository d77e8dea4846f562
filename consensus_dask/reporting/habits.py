"""Each expert's habits in words, such as drawing larger than the consensus or confusing two classes."""

from collections.abc import Iterator

import pandas as pd

# What is worth a mention. Lower limits name more habits, and more that are chance. None of them was tuned.
MIN_SIZE_DIFFERENCE = 0.1  # as a share of the consensus's size
MIN_RATE = 0.05  # of an error, among the objects or a class's pixels
MIN_TIMES_USUAL = 1.5  # an error's rate, over that of the middle expert
MIN_ERRORS = 3  # for a habit, as opposed to a slip
MIN_PIXELS = 100  # of a class, for its confusion to be more than a few stray pixels
MAX_SMALL_SIZE = 0.5  # of missed objects, as a share of the usual object's
ERRORS = {
    "misses": "misses {} of {:,} objects",
    "extras": "draws {} objects that are voted out",
    "splits": "splits {} objects",
    "mergers": "merges objects {} times",
}


def describe_habits(experts: pd.DataFrame, class_scores: pd.DataFrame, amount: str) -> pd.Series[str]:
    """Return a sentence for each row of a corpus's `experts` who has any habit. `amount` is "pixels" or "objects"."""
    rates = experts[list(ERRORS)].div(experts["objects"].clip(lower=1), axis=0)
    is_habit = (rates >= MIN_RATE) & (rates >= MIN_TIMES_USUAL * rates.median()) & (experts[list(ERRORS)] >= MIN_ERRORS)
    share = class_scores["confused_share"]
    is_enough = (
        class_scores[amount] >= MIN_PIXELS
        if amount == "pixels"
        else (share * class_scores[amount]).round() >= MIN_ERRORS
    )
    confused = class_scores[(share >= MIN_RATE) & is_enough]
    habits = {name: list(_habits_with_objects(experts.loc[name], is_habit.loc[name])) for name in experts.index}
    for (name, true), given, rate in confused[["confused_with", "confused_share"]].itertuples():
        habits[name].append(f"gives class {given} to {rate:.0%} of class {true}")
    sentences = {name: found[0][0].upper() + "; ".join(found)[1:] + "." for name, found in habits.items() if found}
    return pd.Series(sentences, dtype=str).rename_axis("expert")


def _habits_with_objects(scores: pd.Series[float], is_habit: pd.Series[bool]) -> Iterator[str]:
    """Yield the words for one expert's habits of size, and for each error that `is_habit` marks."""
    if abs(excess := scores["size_ratio"] - 1) >= MIN_SIZE_DIFFERENCE:
        yield f"draws {abs(excess):.0%} {'larger' if excess > 0 else 'smaller'} than the consensus"
    for error, words in ERRORS.items():
        if is_habit[error]:
            are_small = error == "misses" and scores["missed_size"] <= MAX_SMALL_SIZE
            yield words.format(f"{scores[error]:,}", scores["objects"]) + ", mostly small ones" * bool(are_small)
