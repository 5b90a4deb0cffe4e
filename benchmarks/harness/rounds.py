"""The interleaving of measurements, and the Markdown tables of their results."""

import statistics

from geoload.utils.resources import count_usable_cores

CORE_COUNT = count_usable_cores()


def run_rounds(measure_by_label, round_count):
    """Call each function once in every round, so that drift affects all alike, and return their results by label."""
    results_by_label = {label: [] for label in measure_by_label}
    for _ in range(round_count):
        for label, measure in measure_by_label.items():
            results_by_label[label].append(measure())
    return results_by_label


def compute_medians(results_by_label):
    return {label: statistics.median(results) for label, results in results_by_label.items()}


def print_comparison(title, results_by_label, baseline_labels, decimals=0):
    """Print each median, its range, and its ratio to the largest median among `baseline_labels`."""
    medians = compute_medians(results_by_label)
    baseline = max(baseline_labels, key=medians.__getitem__)
    number_format = f",.{decimals}f"
    print_header(title, "Median", "Range", f"Ratio to {baseline}")
    for label, results in results_by_label.items():
        print_row(
            label,
            f"{medians[label]:{number_format}}",
            f"{min(results):{number_format}} to {max(results):{number_format}}",
            f"{medians[label] / medians[baseline]:.2f}",
        )


def print_header(*titles):
    """Start a Markdown table."""
    print()
    print_row(*titles)
    print_row(*["---"] * len(titles))


def print_row(*cells):
    print(f"| {' | '.join(map(str, cells))} |", flush=True)
