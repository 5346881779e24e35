from functools import partial

import pytest

from tests.support.audit_inputs import audit_wheels, write_wheel


@pytest.fixture
def wheel(tmp_path):
    return partial(write_wheel, tmp_path)


@pytest.fixture
def audit(wheel):
    """Audit one wheel that holds these files."""
    return lambda files, **policy: audit_wheels(wheel(files), **policy)
