import json
from pathlib import Path

import glassboost as gb
from glassboost.replaying.record import ReplayRecord

FIXTURES = Path(__file__).parents[1] / "stored" / "fixtures"


def test_a_stored_record_is_read_and_written_back_unchanged():
    manifest = gb.open_trace(FIXTURES / "trace-replay").manifest

    record = ReplayRecord.of(manifest)

    assert (record.library, record.writer_version) == ("xgboost", (3, 2, 0))
    assert record.tree_method == "hist"
    assert record.agreement["cover"] == (43, 6)
    assert str(record.first_disagreement) == "cover at round 0, tree 0, node 0"
    assert not record.is_confirmed(0)
    assert json.loads(json.dumps(record.to_details())) == manifest["details"]


def test_a_users_own_detail_named_replay_is_not_a_record():
    assert ReplayRecord.of({"origin": "training", "details": {"replay": "of Monday"}}) is None
