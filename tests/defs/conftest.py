import shutil

import pytest

from tests.defs.runs import ui_of


@pytest.fixture
def data(published_folder, tmp_path):
    return shutil.copytree(published_folder, tmp_path / "data", symlinks=True)


@pytest.fixture
def ui(data):
    with ui_of(data) as opened:
        yield opened
