"""Settings and strategies that the fuzz tests share."""

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

deterministic_settings = settings(
    max_examples=settings.default.max_examples,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)


@st.composite
def corrupt_bytes(draw, content):
    """Generate `content` with a few bytes inserted, replaced or removed, or with its end truncated."""
    offset = draw(st.integers(0, len(content) - 1))
    inserted_bytes = draw(st.binary(max_size=8))
    removed_count = draw(st.sampled_from([0, 1, 8, len(content)]))
    return content[:offset] + inserted_bytes + content[offset + removed_count :]


def join_fragments(fragments, max_size=None):
    """Return a strategy for strings that consist of `fragments` and of short arbitrary text."""
    return st.lists(st.sampled_from(fragments) | st.text(max_size=2), max_size=max_size).map("".join)
