import pytest

from tuner.cli.options import duration


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("", "COMMAND"),
        ("serach", "invalid choice"),
        ("search", "name a shape"),
        ("search --shape 8", "'8' is not batch x n"),
        ("search --shape 8x2048x2", "is not batch x n"),
        ("search --shape 0x8", "batch must be"),
        ("search --shape=-8x8", "is not batch x n"),
        ("search --shape 8x8 --shape 99999x99999", "99999x99999 is too big"),
        ("search --shape 2147483647x2147483647", "too big"),
        ("search --shape 8x8 --op fft", "unknown op"),
        ("search --suite cholesky", "did you mean cholesky9"),
        ("search --shape 8x8 --dtype float16", "only, not float16"),
        ("bench --shape 8x8 --dtype torch.int8", "only, not int8"),
        ("variants --dtype double", "only, not double"),
        ("trials --dtype float46", "unknown dtype 'float46'"),
        ("show --dtype half", "unknown dtype"),
        ("search --op solve_triangular --shape 8x8", "is not batch x n x k"),
        ("search --shape 8x8 --device emulator", "invalid choice"),
        ("search --shape 8x8 --trials 0", "--trials"),
        ("search --shape 8x8 --threads 1024", "over four times"),
        ("search --shape 8x8 --budget soon", "length of time"),
        ("search --shape 8x8 --budget 0s", "length of time"),
        ("search --shape 8x8 --seed -1", "--seed"),
        ("search --shapes missing.csv", "missing.csv: No such file"),
        ("variants --target sm90x", "unknown target"),
        ("variants --shape 1x2 3x4", "one shape"),
        ("check --device emulator --shape 8x2048", "too big for the emulator"),
        ("check --device cpu --family blocked", "no legal variant"),
        ("check --variant cholesky/packed/x=1", "unknown parameter"),
        ("show missing.parquet", "no such file"),
        ("replay missing.parquet", "no such file"),
        ("replay x --noise nan", "not a share"),
        ("trials --export x.parquet", "nothing to export"),
        ("diff 1 2", "no release 1"),
        ("export", "nothing is published"),
        ("merge missing.parquet", "no such file"),
    ],
)
def test_bad_input_gets_one_line_before_anything_starts(cli, store, monkeypatch, arguments, cause):
    monkeypatch.setattr("tuner.workers.ray.opening.session", lambda *_: pytest.fail("Ray was started"))
    assert cause in cli(*arguments.split(), status=2)
    assert not store.exists()


@pytest.mark.parametrize("address", ["ray://localhost:1", "localhost", "localhost:99999"])
def test_a_malformed_ray_address(cli, address):
    assert "HOST:PORT" in cli("search", "--shape", "2x2", "--ray-address", address, status=2)


@pytest.mark.parametrize(
    "words", [["8x2048"], ["8X2048"], ["8×2048"], ["8 x 2048"], ["8", "x", "2048"], ["8x2048", "8X2048"]]
)
def test_spellings_are_one_shape(cli, words):
    assert cli("variants", "--shape", *words, "--json")["shape"] == {"batch": 8, "n": 2048}


def test_lengths_of_time():
    assert list(map(duration, ["90", "90s", "1.5 MIN", "1m 30s", "1h30m", "500ms"])) == [90, 90, 90, 90, 5400, 0.5]
