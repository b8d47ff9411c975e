"""A search for a part of a file name finds the same rows, however many names there are."""

import pytest
from sqlalchemy import select

from onnxlab_db import text_search
from onnxlab_db.database import now
from onnxlab_db.tables import ModelRow

NAMES = ["Net.onnx", "a_net.onnx", "a_net.onnx", "ab.onnx", "z.onnx"]


@pytest.mark.parametrize("most", [2, 4, 5, 100])
def test_a_part_is_found_in_any_case_and_has_no_wildcards(lab, most, monkeypatch):
    def found(text):
        ways = text_search.containing(session, ModelRow.file_name, text, ModelRow.project_id == 1)
        query = select(ModelRow.file_name).order_by(ModelRow.id)
        return [name for way in ways for name in session.scalars(query.where(way))]

    monkeypatch.setattr(text_search, "_MAX_VALUES", most)
    with lab.database.write() as session:
        assert found("net") == []
        same = {"project_id": 1, "size_bytes": 1, "manifest": {}, "signature": []}
        for number, name in enumerate(NAMES):
            session.add(
                ModelRow(digest=str(number), file_name=name, created_at=now(session), **same)
            )
        assert [*map(found, ("NET", "a_", "z.", "%"))] == [NAMES[:3], NAMES[1:3], ["z.onnx"], []]
    lab.close()
