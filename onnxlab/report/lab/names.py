"""Reports on named models: their baselines, policies and versions."""

import json

from onnxlab.errors import listing
from onnxlab.report import cells
from onnxlab.report.runs.verdict import approval_text, short_commit
from onnxlab.report.sections import Line, Section, listing_section, listing_table
from onnxlab.report.table import Row, Table
from onnxlab.schema.names import NameInfo, NameList, RemovedName, Version, VersionPage
from onnxlab.schema.samples import DataSetList, SampleFiles
from onnxlab.schema.wording import counted, local_time

NO_NAMES = "There are no names. Start one with `onnxlab check MODEL --name NAME`."
NO_POLICY = "It has no policy, so checks use the defaults."


def _commit(version: Version | None) -> str:
    return short_commit(version.commit) if version and version.commit else ""


def _baselines(names: list[NameInfo], empty: str = NO_NAMES) -> Table:
    header = ["name", "target branch", "baseline", "commit", "since", "pinned", "pinned commit"]
    rows = []
    for info in names:
        for each in info.baselines:
            baseline, pinned = each.baseline, each.pinned
            row = [baseline.run, _commit(baseline), local_time(baseline.baseline_since)]
            row += [pinned.run if pinned else "", _commit(pinned)]
            rows.append([info.name, each.target_branch, *row])
        if not info.baselines:
            rows.append([info.name, *[""] * (len(header) - 1)])
    return listing_table(header, rows, empty)


def samples_text(files: SampleFiles) -> str:
    """Say which real samples a name's checks are fed."""
    names = listing((file.name for file in files.inputs), 3)
    text = f"Checks are fed real samples, from {counted(len(files.inputs), 'file')}: {names}."
    return text + (f" Their labels are in {files.labels.name}." if files.labels else "")


def data_sets_table(found: DataSetList) -> Table:
    rows: list[Row] = [
        [
            each.name,
            listing((file.name for file in each.files.inputs), 3),
            each.files.labels.name if each.files.labels else "",
            str(each.files.preprocess or ""),
            cells.size(each.size_bytes),
            cells.when(each.stored_at),
        ]
        for each in found.data_sets
    ]
    empty = "There are no data sets. Store one with `onnxlab datasets add NAME --inputs PATH`."
    return listing_table(
        ["data set", "samples", "labels", "preprocessing", "size", "stored"], rows, empty
    )


def names_section(found: NameList, *, archived: bool = False) -> Section:
    if archived:
        return listing_section("Archived names", _baselines(found.names, "No name is archived."))
    return listing_section("Names", _baselines(found.names))


def remarks(info: NameInfo) -> list[Line]:
    """Say that a name is archived, and what it was called before."""
    lines = []
    if info.archived_at:
        text = f"It was archived on {info.archived_at:%Y-%m-%d}, so it is hidden from lists, is "
        lines.append(Line(f"{text}not watched and opens no alerts.", "warning"))
    if info.former_names:
        lines.append(Line(f"Former names, which still lead to it: {listing(info.former_names)}."))
    return lines


def removal_text(removed: RemovedName) -> str:
    if removed.former_name_of:
        return f"{removed.name} no longer leads to {removed.former_name_of}, which stays."
    return f"Removed {removed.name} with {counted(removed.versions, 'version')}. Its runs stay."


def name_section(info: NameInfo) -> Section:
    policy = info.policy.model_dump(mode="json", exclude_unset=True)
    lines = [Line(f"{key}: {json.dumps(policy[key], ensure_ascii=False)}") for key in policy]
    lines += [Line(samples_text(info.real_samples))] if info.real_samples else []
    heading = Line("Policy:" if lines else NO_POLICY)
    waiting = [
        Line(f"Run {each.run}: {approval_text(each)} {each.reason}") for each in info.acceptances
    ]
    return Section(info.name, [remarks(info), _baselines([info]), [heading, *lines], waiting])


def versions_section(page: VersionPage) -> Section:
    header = ["run", "outcome", "model", "commit", "branch", "pull request", "target branch"]
    header += ["submitted", "became baseline"]
    rows = [
        [
            version.run,
            (version.outcome or "")
            + ", accepted" * version.accepted
            + " (recheck)" * bool(version.recheck_of),
            version.model.file_name,
            _commit(version),
            version.branch or "",
            version.pull_request or "",
            version.target_branch,
            local_time(version.created_at),
            local_time(version.baseline_since),
        ]
        for version in page.versions
    ]
    return listing_section("Versions", listing_table(header, rows), page.next)
