"""The SDK's public API: its exports and annotations, and its parity with REST and the command."""

import ast
import copy
import dataclasses
import inspect
import pickle
import sys
import typing
from importlib.metadata import version
from pathlib import Path

import click
import numpy as np
import pandas as pd
import pytest
from pydantic import BaseModel

import privsurv
from privsurv._cli import main
from privsurv_reports import FigureKind, FigureOptions
from privsurv_shared.analyses.cox import CoxQuery
from privsurv_shared.analyses.curves import CurveQuery
from privsurv_shared.analyses.logrank import LogrankQuery
from privsurv_shared.analyses.summary import SummaryQuery
from privsurv_shared.study import StudyDefinition
from tests.client import reference
from tests.client.reference import (
    PUBLIC,
    get_signature,
    list_documented_callables,
    list_parameters,
    parse_docstring,
)

ROUTES = [
    (CurveQuery, privsurv.Study.curves, main.commands["curve"]),
    (CoxQuery, privsurv.Study.cox, main.commands["cox"]),
    (LogrankQuery, privsurv.Study.logrank, main.commands["logrank"]),
    (SummaryQuery, privsurv.Study.summary, main.commands["summary"]),
    (StudyDefinition, privsurv.Client.create_study, main.commands["study"].commands["create"]),
]


def collect_reachable_types(annotation, found):
    """Add to `found` the project's classes in `annotation`, and recursively in their fields."""
    for argument in typing.get_args(annotation):
        collect_reachable_types(argument, found)
    is_project_class = inspect.isclass(annotation) and annotation.__module__.startswith("privsurv")
    if is_project_class and annotation not in found:
        found.add(annotation)
        if issubclass(annotation, BaseModel):
            fields = {name: field.annotation for name, field in annotation.model_fields.items()}
        else:
            fields = (
                typing.get_type_hints(annotation) if dataclasses.is_dataclass(annotation) else {}
            )
        for name in fields:
            if not name.startswith("_"):
                collect_reachable_types(fields[name], found)


def test_public_names_are_entry_points_errors_and_return_types():
    return_types = set()
    for function in list_documented_callables().values():
        return_type = get_signature(function).return_annotation
        if isinstance(return_type, str):
            namespace = vars(sys.modules[function.__module__]) | PUBLIC | {"Figure": None}
            return_type = eval(return_type, namespace | {"pd": pd})
        elif isinstance(return_type, typing.ForwardRef):
            return_type = PUBLIC.get(return_type.__forward_arg__)
        collect_reachable_types(return_type, return_types)
    entry_points = {privsurv.Client, privsurv.Queries, privsurv.plan, privsurv.simulate}
    entry_points |= {PUBLIC[name] for name in reference.TRUSTEE_FUNCTIONS}
    errors = {privsurv.PrivsurvError, *privsurv.PrivsurvError.__subclasses__()}
    assert set(PUBLIC.values()) == entry_points | errors | return_types
    assert set(dir(privsurv)) == {"__version__", *PUBLIC}
    assert privsurv.__version__ == version("privsurv")


def test_type_checking_imports_match_public_names():
    tree = ast.parse(Path(privsurv.__file__).read_text(encoding="utf-8"))
    imported_modules = {
        name.name: node.module
        for node in ast.walk(tree)
        if isinstance(node, ast.ImportFrom) and node.module.startswith("privsurv")
        for name in node.names
    }
    assert imported_modules == {name: value.__module__ for name, value in PUBLIC.items()}


@pytest.mark.parametrize("name", list_documented_callables())
def test_every_keyword_is_explicit_typed_and_documented(name):
    function = list_documented_callables()[name]
    assert list(parse_docstring(function)[1]) == [
        parameter.name for parameter in list_parameters(function)
    ]
    for parameter in list_parameters(function):
        # These two forward the keywords of another documented method.
        assert parameter.kind != parameter.VAR_KEYWORD or name in (
            "simulate",
            "Simulation.evaluate",
        )
        assert parameter.annotation not in (parameter.empty, typing.Any)


def test_reference_page_is_current():
    remedy = "Run python -m tests.client.reference"
    assert reference.PAGE_PATH.read_text(encoding="utf-8") == reference.render_page(), remedy


@pytest.mark.parametrize(
    ("model", "method", "command"), ROUTES, ids=lambda v: getattr(v, "name", "")
)
def test_every_rest_field_is_a_keyword_and_an_option(model, method, command):
    keywords = {parameter.name: parameter.default for parameter in list_parameters(method)}
    options = {option.name.removeprefix("study_"): option for option in command.params}
    assert set(keywords) == set(model.model_fields) <= set(options)
    for name, field in model.model_fields.items():
        if keywords[name] not in (None, (), inspect.Parameter.empty):
            assert keywords[name] == field.default
        if isinstance(options[name].type, click.Choice):
            members = field.annotation, *typing.get_args(field.annotation)
            literal = next(m for m in members if typing.get_origin(m) is typing.Literal)
            assert tuple(options[name].type.choices) == typing.get_args(literal)


def test_every_figure_option_is_a_keyword_and_an_option():
    assert {p.name for p in list_parameters(privsurv.Curves.plot)} == set(
        FigureOptions.model_fields
    )
    options = [option for name in ("curve", "cox") for option in main.commands[name].params]
    assert {f"plot_{name}" for name in FigureOptions.model_fields} < {o.name for o in options}
    kinds = {kind for o in options if o.name == "plot_kind" for kind in o.type.choices}
    assert kinds == set(typing.get_args(FigureKind))


def test_every_submit_option_is_a_keyword():
    options = {option.name for option in main.commands["submit"].params}
    keywords = {parameter.name for parameter in list_parameters(privsurv.Study.submit)}
    assert options - {"file", "study_name", "yes", "as_json"} == keywords - {"data", "confirm"}


def test_validation_error_names_sdk_keyword_or_command_option(trial):
    with pytest.raises(privsurv.InputError, match="`restricted_mean_to`: input should be greater"):
        trial.analyst.curves(restricted_mean_to=-1)
    result = trial.run("curve", trial.name, "--restricted-mean-to=-1", token=trial.analyst_token)
    assert "--restricted-mean-to: input should be greater" in result.stderr


def test_list_parameter_accepts_scalar_or_iterable(trial):
    study = trial.analyst
    assert study.curves(times=np.float64(365)) == study.curves(times=iter([365]))
    assert study.logrank("sex", strata="arm") == study.logrank("sex", strata=("arm",))
    scalar_result = study.cox("age", predict={"age": 60}, times=365)
    assert scalar_result == study.cox(
        np.array(["age"]), predict=[{"age": np.int64(60)}], times=[365]
    )


def test_result_is_copied_and_pickled_without_token(trial):
    curves = trial.analyst.curves(by="sex", times=[365])
    pickled = pickle.dumps(curves)
    assert trial.analyst_token.encode() not in pickled
    assert pickle.loads(pickled) == copy.deepcopy(curves) == curves
    with pytest.raises(privsurv.InputError, match="Run the query again"):
        pickle.loads(pickled).plot(p_value=True)
