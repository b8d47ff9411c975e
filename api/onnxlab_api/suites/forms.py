"""Makes a request for a suite from a form, which holds the suite's file and its models."""

import posixpath
from collections.abc import Mapping

from onnxlab.errors import InputError, listing
from onnxlab.schema.document import Notice
from onnxlab.schema.suite_file import ListedModel, parse_suite
from onnxlab.schema.suites import NewSuite, NewSuiteModel
from onnxlab_api.context import Lab
from onnxlab_api.models.service import Files, add_uploaded


def _file_of(listed: ListedModel, all_listed: list[ListedModel], sent: Files) -> Files:
    """Find a model's file by its path or, as curl sends only that, by the path's last part."""
    path = posixpath.normpath(listed.path)
    last = posixpath.basename(path)
    paths = {posixpath.normpath(each.path) for each in all_listed}
    is_distinct = [*map(posixpath.basename, paths)].count(last) == 1
    found = {ref.sha256: ref for name, ref in sent if posixpath.normpath(name) == path}
    found = found or {ref.sha256: ref for name, ref in sent if is_distinct and name == last}
    if len(found) != 1:
        how_many = "several files" if found else "no file"
        hint = f"Send -F 'model=@FILE;filename={path}'."
        raise InputError("no_model", f"The form has {how_many} called {path}.", hint)
    return [(last, ref) for ref in found.values()]


def _model(
    lab: Lab, project_id: int, listed: ListedModel, all_listed: list[ListedModel], sent: Files
) -> NewSuiteModel:
    try:
        if keys := [*listed.sample_paths, *["preprocess"] * bool(listed.preprocess)]:
            hint = "Name a stored `dataset`, or put the samples in the name's policy."
            raise InputError("invalid_suite", f"A form cannot carry its {listing(keys)}.", hint)
        model = add_uploaded(lab, project_id, _file_of(listed, all_listed, sent), [])
    except InputError as error:
        return NewSuiteModel(name=listed.name, error=Notice.of(error))
    return NewSuiteModel(
        name=listed.name, model=model.id, file_name=model.file_name, spec=listed.spec
    )


def suite_of_form(
    lab: Lab, project_id: int, texts: Mapping[str, bytearray], sent: Files
) -> NewSuite:
    """Store a form's models. `texts` has the suite's file as `suite`, and the other fields."""
    if "suite" not in texts:
        hint = "Send -F suite=@suite.toml, and -F model=@FILE for each of its models."
        raise InputError("invalid_request", "The form has no suite.", hint)
    listed = parse_suite(bytes(texts["suite"]), "suite")
    fields = {key: text.decode(errors="replace") for key, text in texts.items() if key != "suite"}
    fields["name"] = fields.get("name") or "suite"
    first = NewSuiteModel(name=listed[0].name, model="")
    new = NewSuite.model_validate({**fields, "models": [first]})  # Before any file is kept.
    new.models = [_model(lab, project_id, each, listed, sent) for each in listed]
    return new
