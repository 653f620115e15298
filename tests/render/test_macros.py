"""The decision's macros. Jinja resolves a name only when its branch runs, which can hide a typo."""

from jinja2 import meta, nodes

from reportgen.render.templating import get_environment, load_messages, read_asset
from tests.support.report_fixtures import REPORT_FIXTURES


def test_load_messages_exposes_every_macro():
    report = REPORT_FIXTURES["one_model"]()
    tree = get_environment().parse(read_asset("messages/decision.txt"))
    module = load_messages("decision", report=report, noun=report.task_type.terminology)
    actual = {name for name, value in vars(module).items() if callable(value)}
    assert actual == {macro.name for macro in tree.find_all(nodes.Macro)}


def test_decision_macros_use_only_defined_names():
    tree = get_environment().parse(read_asset("messages/decision.txt"))
    assert meta.find_undeclared_variables(tree) == {"report", "noun"}
