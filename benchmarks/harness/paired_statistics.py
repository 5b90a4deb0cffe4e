"""The ratio between the durations of two revisions, with a confidence interval.

Durations are indexed by (process pair, round). The rounds of one process share its memory placement, so they are not
independent. Each pair of processes therefore counts as one observation: the median of its rounds' log ratios.
"""

import math
import statistics
from typing import NamedTuple

CONFIDENCE_LEVEL = 0.95
# The 97.5% quantile of Student's t. Degrees of freedom that are not listed use the next lower entry.
_T_QUANTILE_BY_DEGREES_OF_FREEDOM = {
    1: 12.706,
    2: 4.303,
    3: 3.182,
    4: 2.776,
    5: 2.571,
    6: 2.447,
    7: 2.365,
    9: 2.262,
    11: 2.201,
    15: 2.131,
    19: 2.093,
    29: 2.045,
}

WITHIN_THRESHOLD = "within threshold"
INCONCLUSIVE = "inconclusive"
SLOWER = "slower"


class RatioEstimate(NamedTuple):
    """The duration of the head revision divided by that of the base. Above 1, the head is slower."""

    ratio: float
    lower_bound: float
    upper_bound: float


def estimate_ratio(base_seconds, head_seconds):
    """Return the `RatioEstimate` of durations from at least two pairs of processes."""
    log_ratios = []
    for base_rounds, head_rounds in zip(base_seconds, head_seconds, strict=True):
        round_log_ratios = [math.log(head / base) for base, head in zip(base_rounds, head_rounds, strict=True)]
        log_ratios.append(statistics.median(round_log_ratios))
    mean = statistics.mean(log_ratios)
    standard_error = statistics.stdev(log_ratios) / math.sqrt(len(log_ratios))
    margin = _get_t_quantile(len(log_ratios) - 1) * standard_error
    return RatioEstimate(math.exp(mean), math.exp(mean - margin), math.exp(mean + margin))


def classify_ratio(estimate, threshold):
    """Return whether the whole interval is above `1 + threshold`, at or below it, or on both sides of it."""
    if estimate.lower_bound > 1 + threshold:
        return SLOWER
    if estimate.upper_bound > 1 + threshold:
        return INCONCLUSIVE
    return WITHIN_THRESHOLD


def _get_t_quantile(degrees_of_freedom):
    nearest_entry = max(entry for entry in _T_QUANTILE_BY_DEGREES_OF_FREEDOM if entry <= degrees_of_freedom)
    return _T_QUANTILE_BY_DEGREES_OF_FREEDOM[nearest_entry]
