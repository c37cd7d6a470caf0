from functools import cache

import botocore.session
import pytest

_shared_loader = cache(botocore.session.create_loader)


@pytest.fixture(autouse=True)
def parse_the_s3_model_once(monkeypatch):
    """Each new client would parse botocore's description of S3 again, which takes longer than most tests."""
    monkeypatch.setattr(botocore.session, "create_loader", _shared_loader)
