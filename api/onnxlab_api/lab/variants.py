"""Variants become models of the project."""

from sqlalchemy import select

from onnxlab.document import Document, Notice
from onnxlab.errors import InputError
from onnxlab.model.manifest import Manifest, ModelRef
from onnxlab.results import Measurement
from onnxlab.variants.documents import Lineage, Variant, not_kept
from onnxlab_api.lab import documents, models
from onnxlab_api.lab.context import Lab
from onnxlab_api.lab.models import ModelInfo
from onnxlab_db.tables import AttemptRow, ModelRow

_MOST_LISTED = 100


class VariantList(Document):
    variants: list[ModelInfo]
    """The newest first."""


def _admit(lab: Lab, project_id: int, variant: Variant, manifest: Manifest) -> ModelRef:
    claimed = variant.model and variant.model.id
    if (
        claimed == manifest.id
        and (added := models.add_model(lab, project_id, manifest)).id == claimed
    ):
        return added
    raise InputError("variant_mismatch", "Its files are not those of the model that was measured.")


def register(lab: Lab, attempt_id: str, measurement: Measurement) -> None:
    """The caller has checked the lease. Each is validated as any upload; one that is refused keeps
    its figures, and gets a warning in place of its manifest."""
    with lab.database.read() as session:
        attempt = session.get_one(AttemptRow, attempt_id)
        if attempt.state != "running":
            return
        row = attempt.job.run
        run, project_id = documents.run_summary(row), row.project_id
        asked = row.spec.get("variants") or []
        samples = row.real_samples["id"] if row.real_samples else None
    sent = {each.kind: each for each in measurement.variants if each.kind in asked}
    measurement.variants = list(sent.values())
    for variant in measurement.variants:
        if not (variant.manifest and variant.recipe):
            continue
        try:
            added = _admit(lab, project_id, variant, variant.manifest)
        except InputError as error:
            variant.manifest = None
            variant.warnings.append(not_kept(Notice.of(error)))
            continue
        origin = Lineage(
            original=run.model,
            kind=variant.kind,
            recipe=variant.recipe,
            run=run.id,
            real_samples=samples if variant.recipe.calibration_samples else None,
        )
        with lab.database.write() as session:
            model = models.find_model(session, project_id, added.id)
            if model.origin is None and added.id != run.model.id:
                model.origin, model.original_id = origin.model_dump(), run.model.id


def of_model(lab: Lab, project_id: int, model_id: str) -> VariantList:
    query = select(ModelRow).filter_by(project_id=project_id, original_id=model_id)
    with lab.database.read() as session:
        models.find_model(session, project_id, model_id)
        rows = session.scalars(query.order_by(ModelRow.id.desc()).limit(_MOST_LISTED)).all()
        return VariantList(variants=[models.info(lab, session, row) for row in rows])
