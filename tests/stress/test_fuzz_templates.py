"""Path templates match every path that they generate, and raise only `SourceError` for arbitrary text."""

import fnmatch
from contextlib import suppress

from hypothesis import given
from hypothesis import strategies as st

from geoload.catalog.discovery.template import PathTemplate
from geoload.errors import SourceError
from tests.support.fuzzing import deterministic_settings, join_fragments

TEMPLATE_FRAGMENTS = [*"{}*?/_a.[%:", "{scene}", "{band}", "{time}", "{time:%Y%j}", "{time:%", "**/"]
PATH_FRAGMENTS = [*"/_a.1", "20200230", "2020-01-05T25:00:00", "0000001"]

field_values = st.text("ab_-1", min_size=1, max_size=5)
separators = st.sampled_from("_/-")


@deterministic_settings
@given(join_fragments(TEMPLATE_FRAGMENTS), join_fragments(PATH_FRAGMENTS, max_size=8))
def test_arbitrary_template_is_rejected_or_captures_every_field(text, path):
    with suppress(SourceError):
        template = PathTemplate(text)
        for fields in template.match_path(path):
            assert list(fields) == template.field_names
            assert all(fields.values())
            if "time" in fields:
                assert isinstance(template.parse_time(fields["time"], path), float)


@deterministic_settings
@given(
    st.permutations(["{scene}", "{band}", "*"]),
    st.tuples(separators, separators),
    st.fixed_dictionaries({"scene": field_values, "band": field_values}),
    field_values,
)
def test_valid_template_matches_path_that_it_generates(tokens, token_separators, fields, wildcard_text):
    first_token, second_token, third_token = tokens
    first_separator, second_separator = token_separators
    template = PathTemplate(f"/d/{first_token}{first_separator}{second_token}{second_separator}{third_token}.tif")
    path = template.fill_fields(fields).replace("*", wildcard_text)
    assert fields in template.match_path(path)
    assert fnmatch.fnmatchcase(path, template.glob)
