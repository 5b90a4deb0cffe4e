"""The code blocks of the README and the docs run."""

import json
import re
import shlex
import subprocess
from contextlib import ExitStack, nullcontext
from pathlib import Path

import pytest
import torch
import yaml
from geoload_service.app import create_app

import geoload
from geoload.cli import serve
from geoload.cli.main import app
from tests.support.docs_setups import FLOODS_CONFIG, SETUP_BY_PAGE_NAME
from tests.support.markdown_pages import PAGE_NAMES, CodeBlock, list_code_blocks
from tests.support.reference import read_masked
from tests.support.servers import run_server

TUTORIAL = "docs/guide/tutorial.md"
# The reason that a block is not run, by its page and its first words.
NOT_RUN = {
    ("README.md", "make demo"): "installs packages, and runs these tests",
    ("CONTRIBUTING.md", "make lint"): "is what CI itself runs",
    ("docs/internals/benchmarks.md", "make bench"): "takes over an hour",
    ("docs/guide/cache.md", "sudo install"): "needs root",
    ("docs/guide/operating.md", "server {"): "needs nginx and a certificate",
    ("docs/guide/operating.md", "export IMAGERY"): "needs Docker",
}

# Only geoload's warnings are errors here, since the pages also use other libraries.
pytestmark = pytest.mark.filterwarnings("ignore", "error::geoload.GeoloadWarning")


def list_runnable_blocks(page_name):
    """Return a page's blocks, except those of `NOT_RUN` and those marked `text`, which are not code."""
    excluded_prefixes = tuple(prefix for name, prefix in NOT_RUN if name == page_name)
    blocks = list_code_blocks(page_name)
    return [block for block in blocks if block.language != "text" and not block.code.startswith(excluded_prefixes)]


class PageRunner:
    """The interpreter and shell of one reader of a page. Commands run in this process."""

    def __init__(self, request, monkeypatch, exit_stack):
        self.request = request
        self.monkeypatch = monkeypatch
        self.exit_stack = exit_stack
        self.namespace = {"__name__": "docs"}
        self.replacements = {}
        self.decisions = {}
        self._server_url = None
        monkeypatch.setattr(serve, "create_listener", lambda host, port, token: nullcontext())
        monkeypatch.setattr(serve, "serve_datasets", self._start_server)

    def run_block(self, block):
        runners = {"python": self._run_python, "sh": self._run_shell, "yaml": self._load_config, "json": json.loads}
        try:
            assert block.language in runners, f"Cannot run {block.language!r}. List the block in NOT_RUN."
            runners[block.language](block.code)
        except Exception as error:
            error.add_note(f"In the block at {block.page_name}, line {block.line_number}.")
            raise

    def _start_server(self, datasets, listener, token, workers, quiet):
        """Serve on a thread and a free loopback port, whatever the command requested."""
        self._server_url = self.exit_stack.enter_context(run_server(create_app(datasets, token)))

    def _apply_replacements(self, code):
        for old, new in self.replacements.items():
            code = code.replace(old, new)
        code = code.replace("http://127.0.0.1:8000", self._server_url or "http://no-server")
        for url in re.findall(r"https?://[^\s\"']+", code):
            assert url.startswith(f"{self._server_url}/"), f"{url} is not on a server that this page has started"
        return code

    def _apply_decisions(self, config_path):
        """Replace each DECIDE that `decisions` has a value for, as the docs tell a reader to do after `init`."""
        text = config_path.read_text()
        for key, value in self.decisions.items():
            text = text.replace(f"{key}: DECIDE", f"{key}: {value}")
        config_path.write_text(text)

    def _run_python(self, code):
        exec(self._apply_replacements(code), self.namespace)

    def _run_shell(self, code):
        for line in code.replace("\\\n", "").splitlines():
            command = re.sub(r"(^|\s)# .*", "", line)
            match shlex.split(self._apply_replacements(command)):
                case []:
                    pass
                case ["geoload", *arguments]:
                    self._run_geoload(arguments)
                case ["curl", *arguments]:
                    subprocess.run(["curl", "-sS", "--fail", "--noproxy", "*", *arguments], check=True)
                case ["export", *assignments]:
                    for assignment in assignments:
                        self.monkeypatch.setenv(*assignment.split("=", 1))
                case _:
                    raise AssertionError(f"Cannot run {line!r}. List the block in NOT_RUN.")

    def _run_geoload(self, arguments):
        try:
            exit_status = app(arguments, standalone_mode=False)
        except SystemExit as system_exit:
            exit_status = system_exit.code
        assert not exit_status, arguments
        if arguments[0] == "init":
            self._apply_decisions(Path(f"{Path(arguments[1]).name}.yaml"))

    def _load_config(self, code):
        """Save a config under the name in its first comment, and read a sample of each of its splits."""
        name_match = re.match(r"# (\S+\.yaml)\n", code)
        path = Path(name_match[1] if name_match else "block.yaml")
        if "layers" not in yaml.safe_load(code):
            code = FLOODS_CONFIG + code
        path.write_text(code)
        tileset = geoload.open(path)
        split_names = tileset.splits.names if tileset.declares_splits else [None]
        for split_name in split_names:
            assert geoload.TileDataset(tileset, split=split_name, size=32)[0]["valid"].any()


@pytest.fixture
def runner(request, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    with ExitStack() as exit_stack, torch.random.fork_rng([]):
        torch.manual_seed(0)
        yield PageRunner(request, monkeypatch, exit_stack)


@pytest.mark.parametrize("page_name", [name for name in PAGE_NAMES if list_runnable_blocks(name) and name != TUTORIAL])
def test_page_runs_from_top_to_bottom(runner, page_name):
    if page_name == "docs/guide/migrating.md":
        pytest.importorskip("torchgeo")
        for block in list_runnable_blocks(TUTORIAL)[:3]:
            runner.run_block(block)
        runner.namespace = {"__name__": "docs"}
    if page_name in SETUP_BY_PAGE_NAME:
        SETUP_BY_PAGE_NAME[page_name](runner)
    for block in list_runnable_blocks(page_name):
        runner.run_block(block)


def test_tutorial_runs_without_setup_and_writes_correct_maps(runner):
    for block in list_runnable_blocks(TUTORIAL):
        runner.run_block(block)
    assert runner.namespace["correct_count"] / runner.namespace["labeled_count"] > 0.95
    assert [path.name for path in runner.namespace["maps"]] == ["area10.tif", "area11.tif"]
    actual = read_masked("maps/area11.tif")[0]
    assert actual.mask.sum() == 100
    assert (actual == runner.namespace["water"]).mean() > 0.95


@pytest.mark.parametrize(("page_name", "prefix"), NOT_RUN)
def test_each_exclusion_matches_one_block(page_name, prefix):
    assert sum(block.code.startswith(prefix) for block in list_code_blocks(page_name)) == 1


@pytest.mark.parametrize(("language", "code"), [("sh", "make it"), ("bash", "geoload gc"), ("", "geoload gc")])
def test_block_that_is_neither_runnable_nor_excluded_fails(runner, language, code):
    with pytest.raises(AssertionError, match="NOT_RUN"):
        runner.run_block(CodeBlock("new.md", 1, language, code))
