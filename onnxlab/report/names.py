"""Names with their baselines, policies and versions, in plain text."""

import json

from onnxlab.errors import listing
from onnxlab.report.listings import plain_table
from onnxlab.report.outline import Line, Section, line
from onnxlab.report.table import Table
from onnxlab.report.verdict import pending, short_commit
from onnxlab.schema.names import NameInfo, NameList, Version, VersionPage
from onnxlab.schema.samples import SampleFiles
from onnxlab.schema.wording import counted, local_time


def _commit(version: Version | None) -> str:
    return short_commit(version.commit) if version and version.commit else ""


def _baselines(names: list[NameInfo]) -> Table:
    header = ["name", "target branch", "baseline", "commit", "since", "pinned", "pinned commit"]
    rows = []
    for info in names:
        for each in info.baselines:
            baseline, pinned = each.baseline, each.pinned
            cells = [baseline.run, _commit(baseline), local_time(baseline.baseline_since)]
            cells += [pinned.run if pinned else "", _commit(pinned)]
            rows.append([info.name, each.target_branch, *cells])
        if not info.baselines:
            rows.append([info.name, *[""] * (len(header) - 1)])
    return plain_table(header, rows)


def samples_text(files: SampleFiles) -> str:
    names = listing((file.name for file in files.inputs), 3)
    return f"Checks are fed real samples, from {counted(len(files.inputs), 'file')}: {names}."


def names_section(found: NameList) -> Section:
    none = [line("There are no names. Start one with `onnxlab check MODEL --name NAME`.")]
    return Section("Names", [_baselines(found.names), *([] if found.names else [none])])


def name_section(info: NameInfo) -> Section:
    policy = info.policy.model_dump(mode="json", exclude_unset=True)
    lines = [line(f"{key}: {json.dumps(policy[key], ensure_ascii=False)}") for key in policy]
    lines += [line(samples_text(info.real_samples))] if info.real_samples else []
    heading = line("Policy:" if lines else "It has no policy, so checks use the defaults.")
    waiting = [line(f"Run {each.run}: {pending(each)} {each.reason}") for each in info.acceptances]
    return Section(info.name, [_baselines([info]), [heading, *lines], *filter(None, [waiting])])


def versions_section(page: VersionPage) -> Section:
    header = ["run", "outcome", "model", "commit", "branch", "pull request", "target branch"]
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
    older = [[Line(f"For older ones: --before {page.next}", "quiet")]] if page.next else []
    return Section(
        "Versions", [plain_table([*header, "submitted", "became baseline"], rows), *older]
    )
