from tests.api.conftest import only_sqlite


@only_sqlite
def test_a_slowdown_is_accepted_by_a_form_as_by_json(repo, api):
    repo.check(10)
    route = f"/runs/{repo.check(20)['id']}/accept"
    for wrong in ({"files": {"reason": (None, " ")}}, {"data": {"reason": "x"}}, {"json": {}}):
        refusal = api.post(route, **wrong)
        assert (refusal.status_code, refusal.json()["hint"][:16]) == (422, "Send -F 'reason=")
    assert api.post(route, files={"why": (None, "x")}).json()["code"] == "unknown_field"
    in_file = ("why.txt", "\ufeffGrößer, and worth it\r\n".encode())
    accepted = api.post(route, files={"reason": in_file}).raise_for_status().json()
    assert accepted["gate"]["acceptance"]["reason"] == "Größer, and worth it"

    route = f"/runs/{repo.check(40)['id']}/accept"
    assert (
        api.post(route, json={"reason": "Again"}).json()["gate"]["acceptance"]["reason"] == "Again"
    )
