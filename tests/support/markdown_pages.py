"""Parsing the README and the docs."""

import re
from typing import NamedTuple

from markdown_it import MarkdownIt

from tests.support.sample_data import REPOSITORY_ROOT

_PAGE_PATHS = [*REPOSITORY_ROOT.glob("*.md"), *REPOSITORY_ROOT.glob("docs/**/*.md")]
PAGE_NAMES = sorted(str(path.relative_to(REPOSITORY_ROOT)) for path in _PAGE_PATHS)


class CodeBlock(NamedTuple):
    page_name: str
    line_number: int
    language: str
    code: str


def _parse_page(page_name):
    return MarkdownIt("commonmark").enable("table").parse((REPOSITORY_ROOT / page_name).read_text())


def list_code_blocks(page_name):
    tokens = [token for token in _parse_page(page_name) if token.type in ("fence", "code_block")]
    return [CodeBlock(page_name, token.map[0] + 1, token.info, token.content) for token in tokens]


def list_anchors(page_name):
    """Return the anchors of a page's headings, as GitHub generates them."""
    tokens = _parse_page(page_name)
    titles = [tokens[index + 1].content for index, token in enumerate(tokens) if token.type == "heading_open"]
    return [re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles]


def list_links(page_name):
    """Return the targets of a page's links and images."""
    links = []
    for token in _parse_page(page_name):
        for child in token.children or ():
            links += [child.attrs[name] for name in ("href", "src") if name in child.attrs]
    return links
