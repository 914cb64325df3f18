import os
import shutil

import pytest
from helpers import SHARED
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")

LAB_TOOLS = ["ip", "nft", "tcpdump", "ssh", "unshare", "/usr/sbin/sshd", "systemd-analyze"]


def lacking(item):
    if item.get_closest_marker("shared") and not (SHARED / "data").is_dir():
        return "needs the public data in ../shared/data"
    if item.get_closest_marker("lab"):
        if os.geteuid() != 0:
            return "needs root, to make network namespaces"
        if missing := [tool for tool in LAB_TOOLS if shutil.which(tool) is None]:
            return f"needs {', '.join(missing)}, which .ci/run installs"
    return None


def pytest_runtest_setup(item):
    if reason := lacking(item):
        (pytest.fail if os.environ.get("NODEEMU_REQUIRE_ALL") else pytest.skip)(reason)


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
