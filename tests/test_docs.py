"""The documentation's examples run, its links lead somewhere, and the key list is current."""

import re
import runpy

import pytest
from rollyard.cli.main import app
from rollyard.cluster import load_experiment, train
from rollyard.cluster.experiment import PRESETS, read_experiment
from rollyard.cluster.session import inspect
from rollyard.hardware_actors.robot import Robot
from rollyard.hardware_actors.settings import RobotFile
from rollyard.tracking.files import parse_yaml
from rollyard.tracking.settings import parse
from rollyard.tuning.settings import SearchSettings
from rollyard.tuning.space import Space
from support import ROOT, documented
from typer.main import get_command

PAGES = {page.name: page for page in (ROOT / "README.md", *ROOT.glob("docs/*.md"))}


def blocks(name, language):
    return re.findall(rf"```{language}\n(.*?)```", PAGES[name].read_text(), re.DOTALL)


def test_the_key_list_is_current():
    assert runpy.run_path(ROOT / "docs/keys.py")["page"]() == PAGES["keys.md"].read_text()


@pytest.mark.parametrize("name", sorted(PAGES))
def test_links_lead_to_files(name):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", PAGES[name].read_text())
    assert [target for target in targets if not (PAGES[name].parent / target).exists()] == []


@pytest.mark.parametrize("name", sorted(PAGES))
def test_links_lead_to_headings(name):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#([^)]+)", PAGES[name].read_text()):
        text = (PAGES[name].parent / (file or name)).read_text().lower()
        headings = [re.sub(r"[^\w -]", "", x) for x in re.findall(r"^#+ (.*)", text, re.MULTILINE)]
        assert anchor in [heading.replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("name", [name for name, page in PAGES.items() if documented(page)])
def test_commands_have_valid_options_and_keys(name, monkeypatch):
    monkeypatch.chdir(ROOT)
    for words in documented(PAGES[name]):
        chosen = get_command(app)
        while hasattr(chosen, "commands"):
            chosen = chosen.commands[words.pop(0)]
        given = chosen.make_context("rollyard", words).params
        source = str(given.get("experiment"))
        if source in PRESETS or source.startswith("examples/"):
            read = read_experiment(source, given.get("overrides") or ())
            parse(SearchSettings, read.pop("search", {}))
            load_experiment(read)


@pytest.mark.parametrize("name", ["README.md", "environments.md", "searches.md"])
def test_experiments_are_valid(name):
    (text,) = blocks(name, "yaml")
    spec, _ = inspect(load_experiment(parse_yaml(text, name)))
    assert spec.actions.size == 3
    data = read_experiment(parse_yaml(text, name))
    assert Space(data, parse(SearchSettings, data.get("search", {})).space).check()


@pytest.mark.parametrize(
    ("name", "made", "shape"), [("runs.md", "action", (1, 4)), ("environments.md", "obs", (8, 17))]
)
def test_python_examples_run(name, made, shape):
    scope = {}
    exec("\n".join(blocks(name, "python")), scope)
    assert scope[made].shape == shape


def test_a_learner_from_outside_the_package_solves_cartpole():
    assert (
        train(ROOT / "examples/cross_entropy.yaml", ["wandb.mode=disabled"]).stopped_by == "score"
    )


def test_robot_files_are_valid():
    files = [parse_yaml(text, "robots.md") for text in blocks("robots.md", "yaml")]
    # The URDF of `own-arm` is the reader's own.
    robots = [Robot(parse(RobotFile, x)) for x in files if "model" in x and "urdf" not in x]
    assert {robot.file.model for robot in robots} == {"so101", "ctrlp", "tendon"}
