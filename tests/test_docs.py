"""The documentation's examples run, its links lead somewhere, and the key list is current."""

import re
import runpy

import pytest
from rollyard.cluster import load_experiment, train
from rollyard.cluster.experiment import read_experiment
from rollyard.cluster.session import inspect
from rollyard.tracking.files import parse_yaml
from rollyard.tracking.settings import parse
from rollyard.tuning.settings import SearchSettings
from rollyard.tuning.space import Space
from support import ROOT

PAGES = {page.name: page for page in (ROOT / "README.md", *ROOT.glob("docs/*.md"))}


def blocks(name, language):
    return re.findall(rf"```{language}\n(.*?)```", PAGES[name].read_text(), re.DOTALL)


def test_the_key_list_is_current():
    assert runpy.run_path(ROOT / "docs/keys.py")["page"]() == PAGES["keys.md"].read_text()


@pytest.mark.parametrize("name", sorted(PAGES))
def test_links_lead_to_files(name):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", PAGES[name].read_text())
    assert [target for target in targets if not (PAGES[name].parent / target).exists()] == []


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
