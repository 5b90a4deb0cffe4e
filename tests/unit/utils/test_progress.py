"""The progress lines that are printed if standard error is not a terminal."""

from geoload.utils.progress import show_progress


def test_progress_line_has_the_rate_and_the_remaining_time(capsys):
    with show_progress(get_time=iter([0, 1, 10]).__next__) as report_progress:
        for completed_count in (1000, 1001, 1500):  # The first 1,000 tiles are from an earlier run.
            report_progress("tiles", completed_count, 4500)
    assert capsys.readouterr().err == "1,500 of 4,500 tiles, 50 a second, 0:01:00 left\n"
