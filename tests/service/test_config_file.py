import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from tests.support.commands import ROOT
from tuner.service.config import Config
from tuner.service.config_file import read_config
from tuner.variants.errors import InputError

EXAMPLES = ROOT / "examples" / "deploy"


@pytest.fixture
def read(tmp_path):
    def config(content):
        (tmp_path / "tuner.toml").write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_config(tmp_path / "tuner.toml")

    return config


@pytest.mark.parametrize(
    "content",
    [
        'shapes = ["8x2048", "4x32"]\nbudget = "90m"\nkeep_releases = 5\ndevices = ["cpu"]',
        '\ufeff# Nightly\r\n\r\nShapes = "8 X 2048, 4×32"\r\nBUDGET = "1h 30m"\r\n'
        'keep-releases = "5"\r\ndevices = "CPU"\r\n',
        'shapes = [[8, 2048], [4, 32],]\nbudget = 5400\nkeep_releases = 5\ndevices = "cpu"'.encode("utf-16"),
    ],
)
def test_files_as_people_write_them(read, content):
    assert read(content) == Config(shapes=("8x2048", "4x32"), budget=5400, keep_releases=5, devices=("cpu",))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('\nbudgte = "1h"', "line 2.*did you mean budget"),
        ('shape = "1x1"', "line 1.*did you mean shapes"),
        ("Nightly settings\nthreads = 1", "line 1.*start a title or comment with #"),
        ("threads: 1", "line 1.*key = value"),
        ("\n\nbudget = 1h", "line 3.*in quotes"),
        ("budget = \u201c1h\u201d", "straight quotes"),
        ('report = "C:\\Users\\r.html"', "single quotes"),
        ('[nightly]\nbudget = "1h"', "line 1.*no sections"),
        ('shapes = ["8x"]', "line 1.*'8x' is not batch x n"),
        ('suites = "cholesky16"', "did you mean cholesky15"),
        ("threads = true", "whole number"),
        ("threads = 0", "line 1: threads: 0 is not a whole number of at least 1"),
        ("threads = 2000", "line 1: threads: 2000 is more than the limit of 1,024"),
        ("\nTime-Zone = 1", "line 2: Time-Zone: 1 is not text in quotes"),
        ('devices = ["cpu", "cudaa"]', "line 1: devices: .*did you mean cuda"),
        ('shapes = "1x1"\ndtype = "flaot64"', "line 2: dtype: .*did you mean float64"),
        ('shapes = "1x1"\nop = "colesky"', "line 2: op: .*did you mean cholesky"),
        ('report = "~no-such-user/r.html"', "line 1: report: .*does not exist"),
        ('op = "cholesky"\nops = ["tridiagonal"]', "line 2: ops: .*take op out"),
        ('ops = ["no_such_op.py"]', "line 1: ops: .*no such file"),
        ('shapes = ["9..2x32"]', "line 1: shapes: .*smaller batch first"),
        ("budget = -1", "length of time"),
        ("max_devices = 0", "max_devices: 0 is not a whole number of at least 1"),
        ("threads = 1\nThreads = 2", "line 2.*twice"),
        ('shapes = ["1x1",', "line 1"),
    ],
)
def test_what_is_wrong_is_named_with_its_line(read, content, cause):
    with pytest.raises(InputError, match=f"tuner.toml, .*{cause}"):
        read(content)


@pytest.mark.parametrize("key", ["workloads", "shape_files", "report", "op", "ops"])
@pytest.mark.parametrize(
    "value", [r'"C:\temp\new.csv"', r'"data\new.csv"', r'["a", "D:\runs\b.py"]', r'"\\nas\files"', r'"""C:\new"""']
)
def test_a_backslash_in_a_path_gets_advice(read, key, value):
    with pytest.raises(InputError, match=r"line 2: .*with / or in 'single quotes'"):
        read(f"\n{key} = {value}")


@pytest.mark.parametrize("value", ['"""\na.csv\n\tb.csv\n"""', r'"a.csv\nb.csv"', '["a.csv", "b.csv"]'])
def test_line_breaks_part_paths(read, value):
    assert [path.name for path in read(f"workloads = {value}").workloads] == ["a.csv", "b.csv"]


def test_too_many_shapes_are_refused_with_their_line(read):
    with pytest.raises(InputError, match=r"line 1: shapes: .*limit of 1,000"):
        read(f"shapes = {[f'1x{n}' for n in range(1, 1002)]}")


@given(
    key=st.sampled_from(list(Config.model_fields)),
    value=st.sampled_from(["1", "1.5", "true", '""', '"x"', "[]", "[1]", "[[]]", "{}", "2027-01-01", "nan"]),
)
def test_any_value_is_read_or_refused(read, key, value):
    try:
        assert read(f"{key} = {value}").devices
    except InputError as error:
        message = str(error)
    else:
        return
    assert f"line 1: {key}" in message


def test_paths_are_relative_to_the_file_and_the_examples_are_valid(read):
    assert read_config(EXAMPLES / "tuner.toml").workloads == (EXAMPLES / "recorded" / "*.csv",)
    kinds = {each["kind"]: each for each in yaml.safe_load_all((EXAMPLES / "kuberay.yaml").read_text())}
    assert (
        read(kinds["ConfigMap"]["data"]["tuner.toml"]).ray_address
        == f"{kinds['RayCluster']['metadata']['name']}-head-svc:6379"
    )
