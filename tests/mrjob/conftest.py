import pytest

from tests.mrjob.both_libraries import write_inputs


@pytest.fixture(scope="session")
def input_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    write_inputs(folder)
    return folder


@pytest.fixture
def inputs(input_folder, monkeypatch):
    """Make the folder of sample inputs the current one."""
    monkeypatch.chdir(input_folder)
    return input_folder


@pytest.fixture
def flags(where):
    """The command line that runs a job in each of the three places."""
    if "client" in where:
        return ["--scheduler", where["client"].scheduler.address]
    return ["-r", "inline"] if where["workers"] == 1 else ["--num-cores", "2"]
