"""What people who share a lab do to each other's names, policies and files."""

from tests import graphs


def test_a_policy_that_changed_since_it_was_read_is_not_overwritten(api):
    def save(threshold, revision):
        body = {"policy": {"threshold_pct": threshold}, "revision": revision}
        return api.put("/names/net/policy", json=body)

    read = save(3, None).json()["revision"]
    assert save(5, read).status_code == 200
    assert save(5, read).status_code == 200, "the same request may be repeated"
    refused = save(9, read)
    assert (refused.status_code, refused.json()["code"]) == (409, "policy_changed")
    form = {"policy": (None, "threshold_pct = 9"), "revision": (None, read)}
    assert api.put("/names/net/policy", files=form).status_code == 409
    now = api.get("/names/net").json()
    assert now["policy"] == {"threshold_pct": 5}
    assert save(9, now["revision"]).json()["policy"] == {"threshold_pct": 9}


def test_a_file_is_found_by_every_name_that_it_was_uploaded_under(api):
    content = graphs.build(graphs.DENSE, w=(16, 8)).SerializeToString()
    for file_name in ("first.onnx", "second.onnx", "second.onnx"):
        api.post("/inspections", files={"model": (file_name, content)}).raise_for_status()
    for text, count in (("first", 1), ("second", 1), ("third", 0)):
        listed = api.get(api.base_url.join("/models"), params={"search": text, "csv": "models"})
        assert len(listed.text.splitlines()[1:]) == count, text
